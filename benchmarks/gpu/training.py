"""Each task from a recipe to a run, in both 16-bit types, and through the gate."""

import time
from importlib import import_module
from pathlib import Path
from unittest import mock

import torch

from benchmarks.gpu.fixtures import ON_GPU, need_gpu, save_model, write_recipe
from tunedock import memory
from tunedock.recipe import load_recipe
from tunedock_serving.engine.stored_weights import is_large
from tunedock_serving.predictors import storage
from tunedock_training.commands.train import train_recipe


def learn(recipe: Path) -> str:
    """Fails unless the model beats its baseline."""
    if ON_GPU:
        torch.cuda.reset_peak_memory_stats()
    started = time.monotonic()
    record = train_recipe(load_recipe(recipe), recipe.parent / "run").record()
    assert not record.warnings, record.warnings
    name, score = next(iter(record.scores.items()))
    settings = record.recipe["training"]
    return (
        f"{settings['steps']} steps and scoring in {time.monotonic() - started:.1f} s, precision "
        f"{settings['precision']}, {name} {score:.3f} against {record.baseline[name]:.3f}"
        + (f", {torch.cuda.max_memory_allocated() / 2**30:.1f} GiB" if ON_GPU else "")
    )


def train(folder: Path, task: str, precision: str) -> str:
    if precision == "bfloat16":
        return learn(write_recipe(folder, task, precision=precision))
    need_gpu("float16")
    # What a T4 answers, and the only way to float16.
    with mock.patch("torch.cuda.is_bf16_supported", return_value=False):
        return learn(write_recipe(folder, task))


def qlora(folder: Path) -> str:
    import_module("bitsandbytes")
    return learn(write_recipe(folder, "generation", method="qlora"))


def frozen_layers(folder: Path) -> str:
    """Over several epochs, so that the frozen layers' outputs come from the cache."""
    return learn(write_recipe(folder, "classification", freeze_layers=1, batch_size=128, gradient_checkpointing=True))


def package(folder: Path, task: str) -> str:
    import_module("model_archiver")
    from tunedock_training.commands.package import package_model
    from tunedock_training.runs.opening import open_predictor

    learn(write_recipe(folder, task))
    release_file, release = package_model(str(folder / "run"), folder / "releases")
    with open_predictor(str(release_file)) as served:
        assert "error" not in served.predict(["w1 w2 w3"])[0]
    passed = [name for name, variant in release.variants.items() if variant.passed]
    assert not ON_GPU or served.precision == "float16", release.variants
    return f"{', '.join(passed) or 'only float32'} passed, and it is served in {served.precision} on {served.device}"


def large(folder: Path) -> str:
    recipe = write_recipe(folder, "generation")
    source = save_model(folder, "smollm", "AutoModelForCausalLM", dtype="bfloat16")
    with mock.patch.object(memory, "LARGE_MODEL_WEIGHTS", 0), mock.patch.object(storage, "_LEAST_STORED_WEIGHTS", 1000):
        assert is_large(storage.load_causal_lm(source)[0])
        return learn(recipe)
