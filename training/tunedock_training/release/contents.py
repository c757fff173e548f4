"""The model's files in an archive: merged, or an adapter whose base model has an archive of its own."""

import shutil
from pathlib import Path

from tunedock.files import file_digest
from tunedock.model_folder import ADAPTER_CONFIG, ADAPTER_WEIGHTS
from tunedock.release import BaseArchive
from tunedock.runs import Run
from tunedock_serving.archive import BASE_FOLDER
from tunedock_serving.predictors import Model
from tunedock_training.release.archive import build_base_archive
from tunedock_training.runs.opening import base_of, merge


def save_merged(trained: Model, run: Run, folder: Path) -> None:
    merge(trained, run)
    trained.module.save_pretrained(folder)
    trained.save_tokenizer_and_head(folder)


def save_adapter(trained: Model, run: Run, folder: Path, base_archive: Path) -> BaseArchive:
    trained.save_tokenizer_and_head(folder)
    trained.module.config.save_pretrained(folder)
    for name in (ADAPTER_WEIGHTS, ADAPTER_CONFIG):
        shutil.copyfile(run.model / name, folder / name)
    build_base_archive(base_of(run), base_archive, folder.with_name(BASE_FOLDER))
    return BaseArchive(digest=file_digest(base_archive), size=base_archive.stat().st_size)
