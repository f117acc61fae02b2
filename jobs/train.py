"""`sos-ray train` as an entry point for `ray job submit`. See docs/cluster.md."""

import sys

from sos_ray.cli.commands import app

if __name__ == "__main__":
    app(["train", *sys.argv[1:]], prog_name="sos-ray")
