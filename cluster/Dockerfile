# One image for the head, the workers and the submitter. From the project's root:
#   docker build -f cluster/Dockerfile -t rayrec:0.2.0 .
FROM python:3.11-slim

# KubeRay's health probes may call wget.
RUN apt-get update && apt-get install -y --no-install-recommends wget && rm -rf /var/lib/apt/lists/*

WORKDIR /opt/rayrec
COPY requirements.txt ./
COPY pyproject.toml README.md LICENSE ./
COPY rayrec rayrec
RUN pip install --no-cache-dir --constraint requirements.txt .

ENV RAY_AUTH_MODE=token \
    RAY_USAGE_STATS_ENABLED=0 \
    RAY_USAGE_STATS_REPORT_URL=disabled \
    RAY_DATA_USAGE_DISABLED=1

RUN useradd --create-home --uid 1000 rayrec
USER 1000
WORKDIR /home/rayrec
# Ray's head asks cloud metadata addresses where it is, unless it finds this file.
RUN echo '{}' > ray_bootstrap_config.yaml
CMD ["rayrec", "--help"]
