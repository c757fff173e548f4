"""The embedded generation engine, beside transformers' `generate`."""

from functools import partial
from pathlib import Path
from unittest import mock

import torch

from benchmarks.gpu.fixtures import DEVICE, ON_GPU, save_model, seconds, texts
from tunedock import memory
from tunedock_serving.engine.stored_weights import is_large, streamed_bytes
from tunedock_serving.predictors import FastPath, storage
from tunedock_serving.predictors.generation import Generator
from tunedock_training.models.base_model import fetch_base_model
from tunedock_training.runs.opening import load_model
from tunedock_training.tasks.generation.published import open_generator

_TOKENS = 32 if ON_GPU else 4


def decode(folder: Path) -> str:
    source = save_model(folder, "smollm", "AutoModelForCausalLM", initializer_range=0.05)
    plain, prompts = load_model(str(source)), texts(16)

    def generate(model, batch: list[str]) -> list[str]:
        inputs = plain.tokenizer(batch, padding=True, padding_side="left", return_tensors="pt").to(DEVICE)
        ids = model.generate(**inputs, do_sample=False, max_new_tokens=_TOKENS, use_cache=True)
        return plain.tokenizer.batch_decode(ids[:, inputs["input_ids"].shape[1] :], skip_special_tokens=True)

    def written(predictor, batch: list[str]) -> list[str]:
        return [result["text"].strip() for result in predictor.predict(batch, max_tokens=_TOKENS)]

    fast = Generator(plain, FastPath("float32", DEVICE, folder))
    assert written(fast, prompts) == generate(plain.module, prompts)
    fast = Generator(plain, FastPath("bfloat16", DEVICE, folder))
    assert (gap := fast.probe_gap()) < 0.1, gap
    half, reports = plain.module.to(torch.bfloat16), []
    for batch in (prompts[:1], prompts):
        ours = len(batch) * _TOKENS / seconds(lambda batch=batch: written(fast, batch))
        theirs = len(batch) * _TOKENS / seconds(lambda batch=batch: generate(half, batch))
        reports.append(f"{len(batch)} at once {ours:,.0f} tokens/s, {ours / theirs:.1f}x batched generate")
    return f"greedy texts equal generate's in float32; in bfloat16, {'; '.join(reports)}"


def large(folder: Path) -> str:
    """A model in bfloat16 that counts as large: held as it is stored, and left in main memory as under ZeRO-3."""
    source = save_model(folder, "smollm", "AutoModelForCausalLM", initializer_range=0.05, dtype="bfloat16")
    prompts = texts(8)
    expected = Generator(load_model(str(source))).run(prompts).values
    with mock.patch.object(memory, "LARGE_MODEL_WEIGHTS", 0), mock.patch.object(storage, "_LEAST_STORED_WEIGHTS", 1000):
        held, streamed = (open_generator(fetch_base_model(str(source)), resident=each) for each in (True, False))
    assert is_large(held.module) and not streamed_bytes(held.module) and bool(streamed_bytes(streamed.module)) == ON_GPU
    reports = []
    for title, model in (("held", held), ("streamed", streamed)):
        for precision, tolerance in (("float32", 1e-3), ("bfloat16", 0.1)):
            generator = Generator(model, FastPath(precision, DEVICE, folder))
            assert (gap := generator.distance(expected, generator.run(prompts).values)) < tolerance, (
                title,
                precision,
                gap,
            )
            reports.append(f"{title} in {precision} {seconds(partial(generator.run, prompts)) * 1000:.0f} ms")
    return f"it answers as in float32; scoring 8 texts: {', '.join(reports)}"
