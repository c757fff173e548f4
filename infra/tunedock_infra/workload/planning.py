"""Choosing a model's engine and precision."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from tunedock.engines import VLLM_LEAST_DRIVER, gpu_precisions
from tunedock_infra.stack.gpus import Gpus
from tunedock_infra.workload import gpu_memory, obstacles, sizing
from tunedock_infra.workload.model import Model
from tunedock_infra.workload.plan import Plan


@dataclass(frozen=True)
class Host:
    """Where a model's replicas run."""

    gpus: Gpus | None
    """None if it has none, or the stack does not know them."""
    has_named_image: bool
    shortage: Callable[[Model], str | None]
    """What one replica lacks there in cores, main memory or disk."""


def planned(model: Model, host: Host) -> Model:
    """The model with its plan, which `obstacle` may yet refuse."""
    config, release = model.config, model.release
    has_bfloat16 = host.gpus is None or host.gpus.has_bfloat16
    best = gpu_precisions(release.gpu_variants, release.stored_precision, has_bfloat16=has_bfloat16)[0]
    precision = best if config.precision == "auto" else config.precision
    if config.engine == "vllm" or model.gpus > 1:
        return replace(model, plan=Plan("vllm", precision, overrides_serve=True))
    if config.engine == "embedded" or not (model.generates and config.gpu):
        return replace(model, plan=Plan("embedded", precision, overrides_serve=model.generates and bool(config.gpu)))

    is_certain = release.generator is not None and not host.has_named_image
    on_vllm = replace(model, plan=Plan("vllm" if is_certain else "auto", precision, overrides_serve=is_certain))
    if reason := _left_to_embedded(on_vllm, host):
        # With a shared GPU, `serve` comes to the same choice.
        overrides = _has_whole_gpu(model) and not _may_predate_vllm(model, host)
        return replace(model, plan=Plan("embedded", precision, reason, overrides))
    return on_vllm


def obstacle(model: Model, host: Host) -> str | None:
    """Why a planned model cannot run, in words that follow its name."""
    to_engine = obstacles.to_vllm if model.plan.may_use_vllm else obstacles.to_embedded
    return obstacles.in_settings(model, host.gpus) or to_engine(model, host.gpus) or host.shortage(model)


def describe(model: Model, gpus: Gpus | None) -> str:
    """For a generator on a GPU."""
    plan = model.plan
    engine = {"embedded": "the embedded engine", "vllm": "vLLM", "auto": "vLLM if its pod finds that it can"}
    text = f"{model.key} runs on {engine[plan.engine]}."
    if plan.why_not_vllm:
        text += f" It {plan.why_not_vllm}."
    if gpus is None:
        return text
    if plan.may_use_vllm:
        spare = gpu_memory.vllm_room_gib(model, gpus) - gpu_memory.vllm_gib(model) + gpu_memory.window_gib(model)
    else:
        spare = gpu_memory.embedded_room_gib(gpus) - gpu_memory.embedded_gib(model)
    where = f"each of its {model.gpus} GPUs" if model.gpus > 1 else "its GPU"
    text += f" In {plan.precision}, {where} has about {spare:.1f} GiB left for the KV cache"
    window = gpu_memory.window_gib(model)
    return f"{text}, and one context window takes {window:.1f}." if window else f"{text}."


def _left_to_embedded(model: Model, host: Host) -> str | None:
    """`auto` takes vLLM only where all that is known says that it will start."""
    gpus, release = host.gpus, model.release
    if not _has_whole_gpu(model) or (gpus and gpus.is_partial):
        return "has only a part of a GPU"
    if cause := obstacles.to_vllm(model, gpus) or host.shortage(model):
        return cause
    if gpus and gpus.driver < VLLM_LEAST_DRIVER:
        return f"may get NVIDIA's driver {gpus.driver}, on which vLLM needs forward compatibility and `engine: vllm`"
    if model.config.memory_gib and model.config.memory_gib * 1024 < sizing.vllm_memory_mib(model):
        return f"has a memory_gib below the {sizing.vllm_memory_mib(model) / 1024:.1f} that vLLM needs"
    if not release.kv_cache_bytes:
        return "has a release file too old to say what its KV cache takes"
    if release.four_bit and not gpus:
        return "is held in 4 bits, and vLLM's dequantized weights may not fit its GPU"
    if _may_predate_vllm(model, host):
        return "has an old release file and an image of yours, so vLLM takes `engine: vllm`"
    return None


def _has_whole_gpu(model: Model) -> bool:
    return (model.config.gpu_share or 1) == 1


def _may_predate_vllm(model: Model, host: Host) -> bool:
    """Whether the image can be one of an earlier tunedock, whose pod has to stay as it is."""
    return host.has_named_image and model.release.generator is None
