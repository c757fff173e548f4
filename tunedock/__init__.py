"""What every part of tunedock shares, and its command line."""

import logging
import os

# Libraries read these when they are imported, so they are set before any part loads.
os.environ.update(
    DO_NOT_TRACK="1",
    HF_HUB_DISABLE_TELEMETRY="1",
    HF_HUB_DISABLE_UPDATE_CHECK="1",
    HF_UPDATE_DOWNLOAD_COUNTS="0",
    # Otherwise transformers asks a service on the hub to convert any model that has no safetensors file.
    DISABLE_SAFETENSORS_CONVERSION="1",
)
# Importing bitsandbytes asks the hub for code to run. This points it at nothing, and it then only complains.
os.environ.setdefault("LOCAL_KERNELS", f"kernels-community/quantization-bitsandbytes={os.devnull}")
logging.getLogger("bitsandbytes.backends.cpu.ops").setLevel(logging.ERROR)
