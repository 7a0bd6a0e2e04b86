# From the root of a checkout: docker build -f deployments/kuberay/Dockerfile -t IMAGE .
FROM python:3.11-slim
# For the probes that KubeRay gives its pods.
RUN apt-get update && apt-get install -y --no-install-recommends wget && rm -rf /var/lib/apt/lists/*

COPY pyproject.toml requirements.lock README.md CHANGELOG.md CITATION.cff LICENSE /src/
COPY deployments /src/deployments
COPY docs /src/docs
COPY examples /src/examples
COPY flows /src/flows
COPY tasks /src/tasks
COPY sim_core /src/sim_core
COPY simsweep /src/simsweep
RUN pip install --no-cache-dir --constraint /src/requirements.lock '/src[s3]'

RUN useradd --create-home lab
USER lab
WORKDIR /home/lab
# Only this file keeps Ray from probing cloud metadata addresses.
RUN echo '{}' > ray_bootstrap_config.yaml
ENV RAY_USAGE_STATS_ENABLED=0 RAY_AUTH_MODE=token
