# The serving image. It holds no model: pods read archives from the store.
#
#   docker build -f serving/Dockerfile -t tunedock-serving .
#
# For GPUs, add --build-arg TORCH_INDEX=https://download.pytorch.org/whl/cu126
# For vLLM as well, also add --build-arg VLLM=1
ARG BASE=python:3.14.8-slim-trixie
FROM ${BASE}

ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_ROOT_USER_ACTION=ignore PYTHONUNBUFFERED=1

RUN apt-get update \
    && apt-get install --yes --no-install-recommends openjdk-25-jre-headless \
    && rm -rf /var/lib/apt/lists/*

# vLLM pins another torch, so it has an environment of its own. It compiles kernels as it starts.
ARG VLLM=
COPY serving/vllm-requirements.txt serving/cuda_compat.py serving/start-vllm.sh /source/
RUN if [ -n "${VLLM}" ]; then \
        apt-get update \
        && apt-get install --yes --no-install-recommends g++ \
        && rm -rf /var/lib/apt/lists/* \
        && python -m venv /opt/vllm \
        && /opt/vllm/bin/pip install --no-deps --only-binary :all: --requirement /source/vllm-requirements.txt \
        && python /source/cuda_compat.py /opt/vllm/nvidia \
        && install --mode 755 /source/start-vllm.sh /usr/local/bin/vllm; \
    fi

# Only torch comes from its own index, so no other package can be swapped through it.
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
COPY constraints.txt /source/
RUN pip install --no-deps --index-url "${TORCH_INDEX}" --constraint /source/constraints.txt torch

# The dependencies are installed over empty packages, so that a change of code rebuilds only the last layer.
WORKDIR /source
COPY pyproject.toml ./
RUN mkdir -p tunedock training/tunedock_training serving/tunedock_serving infra/tunedock_infra \
    && pip install --constraint constraints.txt '.[serve]'

COPY tunedock tunedock
COPY serving/tunedock_serving serving/tunedock_serving
RUN pip install --no-deps --force-reinstall . && rm -rf build ./*.egg-info

USER 10001:10001
WORKDIR /tmp
# torch looks up the user's name, and this user has no entry in /etc/passwd.
ENV HOME=/tmp USER=tunedock HF_HUB_OFFLINE=1
# torch would send some CUDA operators to Triton, which needs a C compiler.
ENV TORCH_DISABLE_NATIVE_JIT=1
EXPOSE 8080
ENTRYPOINT ["tunedock"]
