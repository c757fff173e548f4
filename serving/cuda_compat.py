"""Unpacks NVIDIA's forward-compatibility libraries into a folder of the vLLM image: python cuda_compat.py FOLDER."""

import hashlib
import io
import sys
import tarfile
import urllib.request
import zipfile
from pathlib import Path

# Those of CUDA 13.2. NVIDIA's later ones no longer run on driver 535.
PACKAGE = "cuda-compat-impl-595.45.04-h676940d_0"
SHA256 = "501d1ba0dff19f595f5f5de5d7683b0741aa2e33097310bb53043d7ba0f0b549"


def unpack(folder: Path) -> None:
    with urllib.request.urlopen(
        f"https://conda.anaconda.org/conda-forge/linux-64/{PACKAGE}.conda", timeout=120
    ) as reply:
        content = reply.read()
    if (found := hashlib.sha256(content).hexdigest()) != SHA256:
        sys.exit(f"{PACKAGE} has the SHA-256 {found}, not {SHA256}. Build the image again.")
    with zipfile.ZipFile(io.BytesIO(content)) as package:
        # The second has the licence.
        for part in ("pkg", "info"):
            with tarfile.open(fileobj=package.open(f"{part}-{PACKAGE}.tar.zst"), mode="r|zst") as files:
                files.extractall(folder, filter="data")


if __name__ == "__main__":
    unpack(Path(sys.argv[1]))
