"""`tunedock package`: from a trained model to an archive and its release file."""

import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from peft import PeftModel

from tunedock.errors import UserError
from tunedock.files import file_digest, flush_to_disk
from tunedock.manifest import Manifest
from tunedock.recipe import Layout
from tunedock.release import Release
from tunedock_training.archiving import build_archive
from tunedock_training.data.dataset import find_positive_label
from tunedock_training.data.examples import Example, read_examples
from tunedock_training.gate import judge
from tunedock_training.models import is_archive, open_model
from tunedock_training.runs import Run
from tunedock_training.scoring import run_texts, score_rows


def package_model(
    source: str,
    out: Path,
    *,
    name: str | None = None,
    positive_label: str | None = None,
    data: Path | None = None,
    layout: Mapping[str, Any] | None = None,
) -> tuple[Path, Release]:
    """Returns the release file and its content. Neither it nor the archive is written unless the gate is passed."""
    if is_archive(Path(source)):
        raise UserError(f"{source} is not a run, a model folder or a hub id. Pass one of those.")
    out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".packaging-", dir=out) as scratch:
        candidate = Path(scratch, ".candidate.mar")
        with open_model(source) as trained:
            manifest = _renamed(trained.manifest, name, positive_label)
            release_file = out / f"{manifest.name}.json"
            _refuse_other_file(release_file)
            rows = _gate_rows(Run(Path(source)), manifest, data, layout or {})
            texts = [row.text for row in rows] or [probe.text for probe in manifest.probes]
            expected = run_texts(trained, texts)
            model = trained.model.merge_and_unload() if isinstance(trained.model, PeftModel) else trained.model
            build_archive(model, trained.tokenizer, manifest, candidate, Path(scratch))
        del trained, model

        with open_model(str(candidate)) as packaged:
            scores, actual = score_rows(packaged, rows) if rows else ({}, run_texts(packaged, texts))
        release = Release(
            digest=file_digest(candidate),
            size=candidate.stat().st_size,
            archive_format=manifest.format,
            scores=scores,
            gate=judge(expected, actual),
            **manifest.model_dump(include={"name", "task", "labels", "base_model", "base_revision"}),
        )
        flush_to_disk(candidate)
        candidate.replace(release.archive_beside(release_file))
    release.write(release_file)
    return release_file, release


def _renamed(manifest: Manifest, name: str | None, positive_label: str | None) -> Manifest:
    changes: dict[str, Any] = {"format": Manifest.NEWEST_FORMAT, "name": manifest.name if name is None else name}
    if positive_label is not None:
        changes["positive_label"] = find_positive_label(manifest.labels, positive_label)
    return Manifest.parse(manifest.model_dump() | changes, "The command line")


def _refuse_other_file(release_file: Path) -> None:
    """A new release takes the place of the last one, and of nothing else that happens to have its name."""
    try:
        Release.read(release_file)
    except FileNotFoundError:
        pass
    except UserError:
        raise UserError(
            f"{release_file} exists and is not a release file that this tunedock wrote. Pass another --out or --name."
        ) from None


def _gate_rows(run: Run, manifest: Manifest, data: Path | None, layout: Mapping[str, Any]) -> list[Example]:
    if data is not None:
        return read_examples(data, manifest.layout.with_overrides(layout), manifest.labels).rows
    return read_examples(run.validation_file, Layout(), manifest.labels).rows if run.started() else []
