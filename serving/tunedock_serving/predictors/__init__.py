"""Models that turn texts into answers. Evaluation, the release gate and serving all run these."""

from pathlib import Path

from tunedock.manifest import Manifest
from tunedock_serving.predictors.base import Predictor
from tunedock_serving.predictors.classification import Classifier

PREDICTORS: dict[str, type[Predictor]] = {"classification": Classifier}


def load_predictor(
    folder: Path, manifest: Manifest, device: str | None = None, precision: str = "float32"
) -> Predictor:
    """Loads the weights in `folder`, and refuses them unless they answer the manifest's probes as recorded."""
    predictor = PREDICTORS[manifest.task].load(folder, manifest, device)
    predictor.replay_probes()
    return predictor
