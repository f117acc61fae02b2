# For nodes that have sos-ray's dependencies, such as those of cluster/Dockerfile.
# Submit from the checkout's root. Its code and configs are uploaded, and nothing else.
# Credentials belong in the nodes' environment: Ray shows this file to all who can list jobs.
working_dir: .
# Ray calls the root ".", which "/*" would match. It enters no folder that is excluded.
excludes: ["/??*", "/[!.]", "!/sos_ray", "!/jobs", "!/configs", "!/*/**", "__pycache__"]
env_vars:
  PYTHONUNBUFFERED: "1"
  RAY_COLOR_PREFIX: "0"
