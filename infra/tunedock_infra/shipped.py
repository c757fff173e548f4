"""The files from this repository's top level that an installed tunedock needs. setup.py copies them into the wheel."""

from pathlib import Path

FOLDER = "from_checkout"
FOR_SERVING = ("serving/Dockerfile", "serving/vllm-requirements.txt", "serving/cuda_compat.py", "serving/start-vllm.sh")
FOR_TRAINING = ("training/Dockerfile",)
FOR_BOTH = ("constraints.txt", "pyproject.toml")
FOR_IMAGES = (*FOR_SERVING, *FOR_TRAINING, *FOR_BOTH)
FOR_PROJECTS = (
    "Pulumi.yaml",
    "Pulumi.dev.yaml",
    "Pulumi.prod.yaml",
    "__main__.py",
    ".gitignore",
    ".python-version",
    "recipes/sentiment.yaml",
    "recipes/reviews.csv",
    ".github/actions/stack/action.yml",
    ".github/workflows/deploy.yml",
    ".github/workflows/preview.yml",
    ".github/workflows/pulumi.yml",
)

_PACKAGE = Path(__file__).parent
ROOT = _PACKAGE / FOLDER if (_PACKAGE / FOLDER).is_dir() else _PACKAGE.parents[1]
"""The wheel's copies, or for an editable install the checkout itself."""


def read(path: Path) -> bytes:
    """With Unix line endings, which a checkout on Windows lacks."""
    return path.read_bytes().replace(b"\r\n", b"\n")
