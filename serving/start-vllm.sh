#!/bin/sh
# The vLLM image's `vllm` command.
# Its wheel needs driver 580. On a data-centre GPU, NVIDIA's forward-compatibility libraries make up for an older one.
# They fail on a driver that is newer than they are, so they are used only where they must be.
driver=$(cut -d . -f 1 /sys/module/nvidia/version 2>/dev/null)
if [ "${driver:-580}" -lt 580 ]; then
  export LD_LIBRARY_PATH="/opt/vllm/nvidia/cuda-compat${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
fi
# vLLM looks for ninja on PATH.
PATH="/opt/vllm/bin:$PATH" exec /opt/vllm/bin/vllm "$@"
