# From the checkout's root: docker build -f cluster/Dockerfile -t sos-ray .
# PyTorch's wheels bring CUDA with them, so the host needs just the NVIDIA driver and toolkit.
FROM python:3.14-slim-trixie

# KubeRay's probes call wget, and Ray's VM launcher calls rsync and ssh.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends openssh-client procps rsync wget \
    && rm -rf /var/lib/apt/lists/*

WORKDIR /opt/sos-ray
COPY pyproject.toml constraints.txt README.md ./
COPY sos_ray sos_ray
# mmengine brings in the OpenCV that needs a screen's libraries, so the headless one goes over it.
RUN pip install --no-cache-dir -c constraints.txt . boto3 \
    && pip install --no-cache-dir -c constraints.txt --force-reinstall --no-deps opencv-python-headless
COPY jobs jobs
COPY configs configs

RUN useradd --create-home --uid 1000 ray
USER 1000
# With --build-arg WEIGHTS="vit-h timm/...", those weights are in the image, and nodes need no hub.
ARG WEIGHTS=""
RUN python -c "import sys; from sos_ray.formats import weights; [*map(weights.fetch, sys.argv[1:])]" $WEIGHTS
ENV NVIDIA_VISIBLE_DEVICES=all \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    PYTHONUNBUFFERED=1 \
    RAY_AUTH_MODE=token \
    RAY_USAGE_STATS_ENABLED=0
CMD ["sos-ray", "--help"]
