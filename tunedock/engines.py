"""Which engine can run a generator, and in what precision on a GPU. `serve` and a stack decide by the same rules."""

from collections.abc import Collection
from typing import Literal

from tunedock.manifest import Manifest, Precision

Engine = Literal["embedded", "vllm"]

VLLM_VERSION = "0.36.0"
VLLM_VARIABLE = "TUNEDOCK_VLLM"
"""The path of the `vllm` command, where that is not on PATH."""
VLLM_LEAST_DRIVER = 580
"""Its wheel is built for CUDA 13."""
VLLM_GPU_SHARE = 0.9
"""How much of each GPU's memory it takes, for weights, activations and its KV cache."""
VLLM_LORA_RANKS = (8, 16, 32, 64, 128, 256, 320, 512)

# The classes that both transformers and this version of vLLM have, less "ForCausalLM". Its tests compare the lists.
VLLM_WITH_LORA = """
    AXK1 Afmoe Apertus Arcee Beam Cohere2 Cohere Cwm DeepseekV2 DeepseekV32 DeepseekV3 Ernie4_5 Ernie4_5_Moe Exaone4
    ExaoneMoe FalconH1 FlexOlmo GPTBigCode GPTJ GPTNeoX Gemma2 Gemma3 Gemma4 Gemma Glm4 Glm4Moe Glm4MoeLite Glm
    GlmMoeDsa GptOss Granite GraniteMoe GraniteMoeHybrid GraniteMoeSWA GraniteMoeShared GraniteSWA HYV3 HYV4
    HunYuanDenseV1 HunYuanMoEV1 HyperCLOVAX Inkling Jais2 Kolibri1 Laguna Lfm2 Lfm2Moe Lfm3 Llama4 Llama
    LongcatFlash Mellum MiniCPM3 MiniMaxM2 Ministral3 Mistral Mixtral ModernBertDecoder Nemotron NemotronH OPT Olmo2
    Olmo3 Olmo OlmoHybrid Olmoe Phi3 Phi Qwen2 Qwen2Moe Qwen3 Qwen3Moe Qwen3Next Qwen3_5 Qwen3_5Moe Qwen4Exp SeedOss
    SmolLM3 StableLm Starcoder2 VaultGemma Youtu
"""
VLLM_WITHOUT_LORA = """
    Bloom Cohere2Moe DeepseekV4 Dory Ergo Falcon Flint GPT2LMHeadModel Gemma3n HrmText KimiLinear Mamba2 MiMoV2Flash
    Zamba2 Zaya
"""
_VLLM_LOGITS_PROCESSORS = ("repetition_penalty", "min_length", "min_new_tokens")


def vllm_objection(manifest: Manifest, architecture: str, adapter_rank: int | None = None) -> str | None:
    """Why vLLM cannot serve this generator, if that is so. `architecture` is its class in transformers."""
    family = architecture.removesuffix("ForCausalLM")
    if family not in VLLM_WITH_LORA.split():
        if family not in VLLM_WITHOUT_LORA.split():
            return f"vLLM {VLLM_VERSION} lacks the architecture {architecture}"
        if adapter_rank:
            return f"vLLM has no adapters for {architecture}, so it needs a package with --no-adapter-only"
    if (adapter_rank or 0) > VLLM_LORA_RANKS[-1]:
        return f"vLLM's adapters end at rank {VLLM_LORA_RANKS[-1]}, so it needs a package with --no-adapter-only"
    for key in manifest.generation.logits_processors if manifest.generation else ():
        if key not in _VLLM_LOGITS_PROCESSORS:
            return f"vLLM does not apply {key}, which the model's generation_config.json sets"
    return None


def gpu_precisions(gated: Collection[Precision], stored: Precision, *, has_bfloat16: bool) -> list[Precision]:
    """The best first. A model that is stored in bfloat16 may have activations past the range of float16."""
    order: list[Precision] = ["bfloat16", "float16"] if stored == "bfloat16" else ["float16", "bfloat16"]
    return [*(each for each in order if each in gated and (has_bfloat16 or each == "float16")), "float32"]


def splits_heads(gpus: int, attention_heads: int, kv_heads: int) -> bool:
    """For tensor parallelism. KV heads are split over the GPUs, or each is copied to the same number of them."""
    return not attention_heads % gpus and not (kv_heads % gpus and gpus % kv_heads)
