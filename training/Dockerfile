# The image that `tunedock train --on STACK` runs. It holds no data and no model.
#
#   docker build -f training/Dockerfile -t tunedock-training .
#
# For GPUs, add --build-arg TORCH_INDEX=https://download.pytorch.org/whl/cu126
# For more strategies, add --build-arg EXTRAS=train,deepspeed,ray
ARG BASE=python:3.14.8-slim-trixie
FROM ${BASE}

USER 0
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_ROOT_USER_ACTION=ignore PYTHONUNBUFFERED=1

WORKDIR /source
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
COPY constraints.txt ./
RUN pip install --no-deps --index-url "${TORCH_INDEX}" --constraint constraints.txt torch

# DeepSpeed compiles its optimizer when it starts, and KubeRay's health checks call wget.
ARG EXTRAS=train
RUN if [ "${EXTRAS}" != train ]; then \
      apt-get update && apt-get install --yes --no-install-recommends g++ wget && rm -rf /var/lib/apt/lists/*; \
    fi

COPY pyproject.toml ./
RUN mkdir -p tunedock training/tunedock_training serving/tunedock_serving infra/tunedock_infra \
    && pip install --constraint constraints.txt ".[${EXTRAS}]"

COPY tunedock tunedock
COPY serving/tunedock_serving serving/tunedock_serving
COPY training/tunedock_training training/tunedock_training
RUN pip install --no-deps --force-reinstall . && rm -rf build ./*.egg-info

USER 10001:10001
WORKDIR /tmp
# torch looks up the user's name, and this user has no entry in /etc/passwd.
ENV HOME=/tmp USER=tunedock RAY_USAGE_STATS_ENABLED=0
# torch would send some CUDA operators to Triton, which needs a C compiler.
ENV TORCH_DISABLE_NATIVE_JIT=1
ENTRYPOINT ["tunedock"]
