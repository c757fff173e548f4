"""The model's files in an archive: merged, or an adapter whose base model has an archive of its own."""

import shutil
from pathlib import Path
from typing import Any

from peft import PeftModel

from tunedock.files import file_digest
from tunedock.model_folder import ADAPTER_CONFIG, ADAPTER_WEIGHTS
from tunedock.release import BaseArchive
from tunedock.runs import Run
from tunedock_serving.archive import BASE_FOLDER
from tunedock_serving.predictors import Model
from tunedock_serving.predictors.nf4 import quantized_layers, rounded_to_nf4
from tunedock_serving.predictors.storage import load_causal_lm, save_weights
from tunedock_training.models.merging import merge_and_unload
from tunedock_training.models.methods import attach_adapter
from tunedock_training.release.archive import build_base_archive
from tunedock_training.runs.opening import base_of


def save_merged(trained: Model, run: Run, folder: Path) -> None:
    """The model is of no more use afterwards."""
    if trained.is_4bit:
        trained.module = attach_adapter(_dequantized_base(run), run.model)
    if isinstance(trained.module, PeftModel):
        trained.module = merge_and_unload(trained.module)
    save_weights(trained.module, folder)
    trained.save_tokenizer_and_head(folder)


def _dequantized_base(run: Run) -> Any:
    """The adapter learnt to correct the rounded weights, so those are what it is added to."""
    module, _ = load_causal_lm(base_of(run).folder)
    for layer in quantized_layers(module).values():
        layer.weight.data.copy_(rounded_to_nf4(layer, layer.weight.data))
    return module


def save_adapter(trained: Model, run: Run, folder: Path, base_archive: Path) -> BaseArchive:
    trained.save_tokenizer_and_head(folder)
    trained.module.config.save_pretrained(folder)
    for name in (ADAPTER_WEIGHTS, ADAPTER_CONFIG):
        shutil.copyfile(run.model / name, folder / name)
    build_base_archive(base_of(run), base_archive, folder.with_name(BASE_FOLDER))
    return BaseArchive(digest=file_digest(base_archive), size=base_archive.stat().st_size)
