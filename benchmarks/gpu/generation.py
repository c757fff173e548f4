"""The embedded generation engine, beside transformers' `generate`."""

from pathlib import Path

import torch

from benchmarks.gpu.fixtures import DEVICE, ON_GPU, save_model, seconds, texts
from tunedock_serving.predictors import FastPath
from tunedock_serving.predictors.generation import Generator
from tunedock_training.runs.opening import load_model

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
