"""`sos-ray run` as a job: ray job submit --runtime-env jobs/env.yaml -- python jobs/run.py ..."""

import sys

from sos_ray.cli.commands import app

if __name__ == "__main__":
    app(["run", *sys.argv[1:]], prog_name="sos-ray")
