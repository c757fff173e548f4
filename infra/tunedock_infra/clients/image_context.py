"""What goes into an image, taken from the installed tunedock.

It is the training image wherever its `extras` are given, and otherwise the serving image. Its flavor is `cpu` or
`gpu`, or `vllm`, which is the serving image for GPUs with vLLM beside it.
"""

import hashlib
from importlib.util import find_spec
from pathlib import Path

from tunedock_infra import shipped

_SERVING = {"tunedock": "tunedock", "tunedock_serving": "serving/tunedock_serving"}
_TRAINING = _SERVING | {"tunedock_training": "training/tunedock_training"}
# CUDA 12.6 also runs on the drivers before 580, such as Azure ML's.
_TORCH_INDEXES = {"cpu": "https://download.pytorch.org/whl/cpu", "gpu": "https://download.pytorch.org/whl/cu126"}


def part_of(extras: str | None) -> str:
    return "training" if extras else "serving"


def build_arguments(flavor: str, extras: str | None) -> dict[str, str]:
    if flavor == "vllm":
        return {"TORCH_INDEX": _TORCH_INDEXES["gpu"], "VLLM": "1"}
    return {"TORCH_INDEX": _TORCH_INDEXES[flavor]} | ({"EXTRAS": extras} if extras else {})


def context_files(extras: str | None = None) -> dict[str, bytes]:
    """Only what the Dockerfile copies, so that no data, run or state leaves the machine."""
    own = shipped.FOR_TRAINING if extras else shipped.FOR_SERVING
    paths = {name: shipped.ROOT / name for name in (*own, *shipped.FOR_BOTH)}
    for package, place in (_TRAINING if extras else _SERVING).items():
        folder = _folder_of(package)
        sources = (path for path in folder.rglob("*") if path.suffix in (".py", ".xml", ".html"))
        paths |= {f"{place}/{path.relative_to(folder).as_posix()}": path for path in sources}
    return {name: shipped.read(path) for name, path in paths.items()}


def image_name(flavor: str, extras: str | None = None) -> str:
    """The tag changes exactly when something that goes into the image does."""
    inputs = repr([*build_arguments(flavor, extras).values(), *sorted(context_files(extras).items())])
    return f"tunedock-{part_of(extras)}:{flavor}-{hashlib.sha256(inputs.encode()).hexdigest()[:16]}"


def _folder_of(package: str) -> Path:
    """Without importing it, which could need torch."""
    found = find_spec(package)
    assert found and found.origin
    return Path(found.origin).parent
