"""Replaying an archive's probes through vLLM, which gives the first two of each one's three figures."""

from statistics import fmean

from tunedock.manifest import Manifest, Precision
from tunedock_serving.predictors.base import PROBE_TOLERANCE
from tunedock_serving.predictors.generation import FOUR_BIT_TOLERANCE
from tunedock_serving.vllm.engine import VllmEngine

# Here no run in float32 has vouched for the weights, so these are far tighter than the embedded engine's.
TOLERANCES: dict[Precision, float] = {"float32": PROBE_TOLERANCE, "float16": 0.02, "bfloat16": 0.06}


def tolerance(manifest: Manifest, precision: Precision) -> float:
    is_4bit = bool(manifest.base_digest and manifest.generation and manifest.generation.four_bit)
    return TOLERANCES[precision] + FOUR_BIT_TOLERANCE * is_4bit


async def probe_gap(engine: VllmEngine, manifest: Manifest) -> float:
    """A mean in which a text counts by its tokens, since rounding moves the figures of a short one most."""
    gaps, counts = [], []
    for probe in manifest.probes:
        ids = engine.intake.scored_ids(engine.intake.prompts.text_ids(probe.text))
        if len(ids) < manifest.max_length:  # vLLM scores a prompt only if there is room to go on.
            figures = map(fmean, zip(*await engine.prompt_logprobs(ids), strict=True))
            gaps.append(max(abs(found - recorded) for found, recorded in zip(figures, probe.output, strict=False)))
            counts.append(len(ids) - 1)
    return fmean(gaps, counts)
