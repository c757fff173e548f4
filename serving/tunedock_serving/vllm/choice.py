"""Whether vLLM serves an archive."""

import json
import os
import re
import shutil
from pathlib import Path

from tunedock.engines import VLLM_LEAST_DRIVER, VLLM_VARIABLE, VLLM_VERSION, vllm_objection
from tunedock.errors import UserError
from tunedock.manifest import Manifest
from tunedock.model_folder import ADAPTER_CONFIG
from tunedock.server_options import ServerOptions
from tunedock_serving.archive import MODEL_FOLDER, Unpacked, weights_folder


def find_vllm() -> str | None:
    return shutil.which(os.environ.get(VLLM_VARIABLE) or "vllm")


def driver_suits() -> bool:
    report = Path("/proc/driver/nvidia/version")
    found = re.search(r" (\d{3,})\.\d", report.read_text()) if report.exists() else None
    return found is None or int(found[1]) >= VLLM_LEAST_DRIVER


def adapter_rank(folder: Path, manifest: Manifest) -> int | None:
    """`folder` is an archive's model."""
    return int(json.loads((folder / ADAPTER_CONFIG).read_bytes())["r"]) if manifest.base_digest else None


def objection(folder: Path, manifest: Manifest) -> str | None:
    if manifest.generation is None:
        return "it is no generator"
    config = json.loads((weights_folder(folder, manifest) / "config.json").read_bytes())
    return vllm_objection(manifest, (config.get("architectures") or ["of no name"])[0], adapter_rank(folder, manifest))


def takes_vllm(archive: Unpacked, options: ServerOptions, *, has_gpu: bool) -> bool:
    against = objection(archive.folder / MODEL_FOLDER, archive.manifest)
    if options.precision == "int8":
        against = against or "int8 is the embedded engine's"
    if options.engine == "auto" and options.gpus == 1:
        # vLLM measures the GPU's free memory as it starts, which a neighbour on the same GPU changes.
        return has_gpu and options.gpu_share == 1 and not against and find_vllm() is not None
    if options.engine == "embedded":
        if options.gpus > 1:
            raise UserError("The embedded engine uses one GPU. Leave out --gpus, or pass --engine vllm.")
        return False
    if against:
        raise UserError(f"vLLM cannot serve this model: {against}. Leave out --engine and --gpus.")
    if find_vllm() is None:
        raise UserError(
            f"There is no command {os.environ.get(VLLM_VARIABLE) or 'vllm'}. Install vllm=={VLLM_VERSION} in an "
            f"environment of its own, and set {VLLM_VARIABLE} to its bin/vllm."
        )
    return True
