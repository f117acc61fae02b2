"""`sos-ray train` as a job: ray job submit --runtime-env jobs/env.yaml -- python jobs/train.py ..."""

import sys

from sos_ray.cli.commands import app

if __name__ == "__main__":
    app(["train", *sys.argv[1:]], prog_name="sos-ray")
