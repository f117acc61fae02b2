"""`sos-ray label` as a job: ray job submit --runtime-env jobs/env.yaml -- python jobs/label.py ..."""

import sys

from sos_ray.cli.commands import app

if __name__ == "__main__":
    app(["label", *sys.argv[1:]], prog_name="sos-ray")
