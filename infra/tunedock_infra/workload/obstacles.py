"""What keeps a model from running as planned. Each function gives the cause, or None. `gpus` is None if unknown."""

from tunedock.engines import VLLM_LEAST_DRIVER, VLLM_VERSION, splits_heads
from tunedock_infra.stack.gpus import Gpus
from tunedock_infra.workload import gpu_memory
from tunedock_infra.workload.model import Model


def in_settings(model: Model, gpus: Gpus | None) -> str | None:
    """Whichever engine runs it."""
    config = model.config
    if model.generates and (config.workers or 1) > 1:
        return f"has {config.workers} workers, and a generator has one, whose batch holds every answer"
    if config.gpus and not config.gpu:
        return "sets gpus, and has no GPU"
    if gpus and model.gpus > gpus.count:
        return f"asks for {model.gpus} GPUs, and a {gpus.name} has {gpus.count}"
    if model.gpus > 1 and config.engine == "embedded":
        return f"asks for {model.gpus} GPUs, and the embedded engine uses one"
    return _to_precision(model, gpus)


def to_embedded(model: Model, gpus: Gpus | None) -> str | None:
    if gpus and (needed := gpu_memory.embedded_gib(model)) > (room := gpu_memory.embedded_room_gib(gpus)):
        return f"needs about {needed:.1f} GiB of GPU memory, and gets {room:.1f} on a {gpus.name}"
    return None


def to_vllm(model: Model, gpus: Gpus | None) -> str | None:
    facts = model.release.generator
    if not model.generates:
        return f"has the task {model.release.task}, and vLLM runs only generators"
    if facts and facts.vllm_objection:
        return f"cannot run on vLLM: {facts.vllm_objection}"
    if not model.config.gpu:
        return "has no GPU, which vLLM needs"
    if facts and not splits_heads(model.gpus, facts.attention_heads, facts.kv_heads):
        return (
            f"has {facts.attention_heads} attention heads and {facts.kv_heads} KV heads, "
            f"which vLLM cannot split over {model.gpus} GPUs"
        )
    return _to_vllm_on(model, gpus) if gpus else None


def _to_vllm_on(model: Model, gpus: Gpus) -> str | None:
    if gpus.time_slices > 1:
        return "is on a time-sliced GPU, where other pods would take the memory that vLLM counts on"
    if gpus.driver < VLLM_LEAST_DRIVER and not gpus.forward_compatible:
        return f"gets NVIDIA's driver {gpus.driver}, and vLLM {VLLM_VERSION} needs {VLLM_LEAST_DRIVER} or later"
    if (needed := gpu_memory.vllm_gib(model)) > (room := gpu_memory.vllm_room_gib(model, gpus)):
        return (
            f"needs about {needed:.1f} GiB of {'each GPU' if model.gpus > 1 else 'GPU memory'} for vLLM, with weights "
            f"in {model.plan.precision} and {gpu_memory.window_gib(model):.1f} GiB of KV cache for one context window, "
            f"and gets {room:.1f} on a {gpus.name}"
        )
    return None


def _to_precision(model: Model, gpus: Gpus | None) -> str | None:
    asked, release = model.config.precision, model.release
    if asked in ("auto", "float32"):
        return None
    if asked == "int8" and model.config.gpu:
        return "asks for int8, which is for processors"
    passed = [name for name, variant in release.variants.items() if variant.passed]
    if asked not in (gated := release.gpu_variants if model.config.gpu else passed):
        return f"asks for {asked}, and only {' and '.join([*gated, 'float32'])} passed its release's gate"
    if asked == "bfloat16" and gpus and not gpus.has_bfloat16:
        return f"asks for bfloat16, which the GPU of a {gpus.name} lacks"
    return None
