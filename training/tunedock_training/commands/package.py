"""`tunedock package`: from a trained model to an archive and its release file."""

import shutil
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from tunedock.errors import UserError
from tunedock.files import file_digest, flush_to_disk
from tunedock.manifest import Manifest, Precision
from tunedock.memory import LARGE_MODEL_WEIGHTS
from tunedock.recipe import Prompts
from tunedock.release import BaseArchive, Release, Variant, base_path
from tunedock.runs import Run
from tunedock.tasks import get_task
from tunedock_serving.archive import BASE_FOLDER, MODEL_FOLDER
from tunedock_serving.engine.building import CALIBRATION_FILE
from tunedock_serving.predictors import Model, fastest, predictor_class
from tunedock_serving.predictors.base import Values
from tunedock_serving.predictors.storage import stored_dtype
from tunedock_training.data.labels import find_positive_label
from tunedock_training.evidence.verdicts import refuse_below_minimum
from tunedock_training.fitting.memory import free_memory
from tunedock_training.release.archive import build_archive
from tunedock_training.release.contents import save_adapter, save_merged
from tunedock_training.release.gate import MergeError, judge_archive, judge_variant
from tunedock_training.release.sample import Sample, held_out_sample, read_sample
from tunedock_training.runs.opening import has_adapter, is_archive, load_model
from tunedock_training.tasks.base import reference_predictor
from tunedock_training.tasks.registry import training_class

# The unmerged model is slow, and a faulty merge shows on far fewer texts than these.
_COMPARED_TEXTS = 500
_CALIBRATION_TEXTS = 64
_SCRATCH = ".packaging-"
# A scratch folder that has not changed for this long was left by a process that was killed.
_ABANDONED_SECONDS = 24 * 3600


class _Reference(NamedTuple):
    """The gate's sample, and what the trained model made of some of its texts."""

    sample: Sample
    compared: Sequence[int]
    expected: Values


class _Verdict(NamedTuple):
    manifest: Manifest
    release_keys: dict[str, Any]


def package_model(
    source: str,
    out: Path,
    *,
    name: str | None = None,
    task: str | None = None,
    positive_label: str | None = None,
    prompts: Prompts | None = None,
    adapter_only: bool | None = None,
    data: Path | None = None,
    layout: Mapping[str, Any] | None = None,
) -> tuple[Path, Release]:
    """Returns the release file and its content. Neither it nor the archive is written unless the gate is passed."""
    if is_archive(Path(source)):
        raise UserError(f"{source} is packaged already, or is no model. Pass a run, a model folder or a hub id.")
    run = Run(Path(source))

    def attempt(adapter_only: bool | None) -> tuple[Path, Release]:
        with _scratch_in(out) as scratch:
            folder = scratch / "contents" / MODEL_FOLDER
            trained = load_model(source, task=task, prompts=prompts)
            manifest = _renamed(trained.manifest, name, positive_label)
            release_file = out / f"{manifest.name}.json"
            _refuse_other_file(release_file)
            adapter_only = _wants_adapter_only(run, trained, adapter_only)
            reference = _reference_of(trained, _sample(run, manifest, data, layout or {}))
            base = save_adapter(trained, run, folder, scratch / "base.zip") if adapter_only else None
            if base is None:
                save_merged(trained, run, folder)
            is_heavy = trained.module.num_parameters() > LARGE_MODEL_WEIGHTS
            del trained
            if is_heavy:
                free_memory()
            verdict = _judge(run, folder, manifest.model_copy(update={"base_digest": base and base.digest}), reference)
            return release_file, _publish(run, folder, verdict, base, release_file)

    try:
        return attempt(adapter_only)
    except MergeError:
        if adapter_only is not None or not _has_separable_adapter(run):
            raise
    print("Merged and rounded, it would answer differently, so its adapter stays separate.", file=sys.stderr)
    free_memory()
    return attempt(adapter_only=True)


def _publish(run: Run, folder: Path, verdict: _Verdict, base: BaseArchive | None, release_file: Path) -> Release:
    manifest, scratch = verdict.manifest, folder.parents[1]
    if "int8" not in manifest.variants:
        (folder / CALIBRATION_FILE).unlink(missing_ok=True)
    shutil.rmtree(folder.with_name(BASE_FOLDER), ignore_errors=True)
    candidate = build_archive(folder.parent, manifest, scratch)
    release = Release(
        digest=file_digest(candidate),
        size=candidate.stat().st_size,
        archive_format=manifest.format,
        base=base,
        data_digests=run.record().data_digests if run.started() else {},
        **verdict.release_keys,
        **manifest.model_dump(include={"name", "task", "labels", "base_model", "base_revision"}),
    )
    flush_to_disk(scratch)
    if base is not None:
        (scratch / "base.zip").replace(base_path(release_file.parent, base.digest))
    candidate.replace(release.archive_beside(release_file))
    release.write(release_file)
    if said := training_class(manifest.task).release_note(manifest):
        print(said, file=sys.stderr)
    return release


@contextmanager
def _scratch_in(out: Path) -> Iterator[Path]:
    """On the same disk as the results, which then appear by renaming."""
    out.mkdir(parents=True, exist_ok=True)
    for left in out.glob(f"{_SCRATCH}*"):
        if time.time() - left.stat().st_mtime > _ABANDONED_SECONDS:
            shutil.rmtree(left, ignore_errors=True)
    with tempfile.TemporaryDirectory(prefix=_SCRATCH, dir=out) as temporary:
        yield Path(temporary)


def _sample(run: Run, manifest: Manifest, data: Path | None, layout: Mapping[str, Any]) -> Sample:
    if data:
        return read_sample(manifest, data, layout)
    return held_out_sample(run, manifest) if run.started() else Sample()


def _reference_of(trained: Model, sample: Sample) -> _Reference:
    sample = sample or Sample(unlabelled=[probe.text for probe in trained.manifest.probes])
    texts = sample.texts
    compared = _spread(texts, _COMPARED_TEXTS)
    return _Reference(
        sample, compared, reference_predictor(trained).run_reference([texts[at] for at in compared]).values
    )


def _judge(run: Run, folder: Path, manifest: Manifest, reference: _Reference) -> _Verdict:
    """Raises unless the model in `folder` may be released."""
    kind, sample = predictor_class(manifest), reference.sample
    model = kind.load(folder, manifest, "cpu")
    if len(texts := sample.texts) >= training_class(manifest.task).gate_rows:
        kind.save_calibration(model, [texts[at] for at in _spread(texts, _CALIBRATION_TEXTS)], folder)
    if is_rounded := has_adapter(run) and not manifest.base_digest and stored_dtype(model.module) != torch.float32:
        # The gate ties these weights to the trained ones, and the probes tie each server to these.
        model.manifest = reference_predictor(model).record_probes()
    packaged = fastest(model, folder, asked="float32")
    scores, outputs = sample.run(packaged)
    gate = judge_archive(packaged, reference.expected, outputs[reference.compared], is_rounded=is_rounded)
    packaged.check_long_texts()
    refuse_below_minimum(run, scores)
    del packaged
    variants: dict[Precision, Variant] = {}
    for precision in kind.variants(model):
        variants[precision] = variant = judge_variant(precision, model, folder, sample, scores, outputs)
        print(f"{precision} {'passes' if variant.passed else 'is left out'}: {variant.reason}.", file=sys.stderr)
    if not variants:
        print("The fast path does not cover this architecture or pooling, so it runs in float32.", file=sys.stderr)
    model.update_manifest(
        variants=[each for each in variants if variants[each].passed],
        gpu_variants=[each for each in variants if variants[each].passed_for_gpus],
    )
    scores = scores or (run.record().scores if run.started() and not sample.rows else {})
    keys = {"scores": scores, "gate": gate, "variants": variants}
    return _Verdict(model.manifest, keys | kind.release_facts(model, folder))


def _has_separable_adapter(run: Run) -> bool:
    return has_adapter(run) and get_task(run.record().manifest.task).generates


def _wants_adapter_only(run: Run, trained: Model, asked: bool | None) -> bool:
    if _has_separable_adapter(run):
        # Merging would make a 4-bit model four times its size.
        return trained.is_4bit if asked is None else asked
    if asked:
        raise UserError("--adapter-only takes a generation run that was trained with LoRA. Leave it out.")
    return False


def _spread(texts: Sequence[str], most: int) -> Sequence[int]:
    return [int(at) for at in np.linspace(0, len(texts) - 1, min(len(texts), most)).round()]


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
