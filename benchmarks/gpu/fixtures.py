"""Random models with the shapes of published ones, and made-up rows that they can learn."""

import json
import random
import statistics
import time
from collections.abc import Callable
from pathlib import Path

import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers, processors

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
ON_GPU = DEVICE == "cuda"

_MINILM = {"hidden_size": 384, "num_hidden_layers": 6, "intermediate_size": 1536}
_SMOLLM = {"hidden_size": 576, "num_hidden_layers": 30, "num_attention_heads": 9, "num_key_value_heads": 3}
_SHAPES = {
    "distilbert": ("distilbert", {}),
    "roberta": ("roberta", {"max_position_embeddings": 514}),
    "minilm": ("bert", _MINILM),
    "mpnet": ("mpnet", {"max_position_embeddings": 514}),
    "modernbert": ("modernbert", {"cls_token_id": 0, "sep_token_id": 2}),
    "smollm": ("llama", _SMOLLM | {"intermediate_size": 1536, "vocab_size": 49152, "tie_word_embeddings": True}),
}
_TINY = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "vocab_size": 300}
_TINY_NAMES = {"distilbert": {"hidden_dim": 64}, "llama": {"intermediate_size": 64, "num_key_value_heads": 1}}
_SPECIAL = ["<s>", "<pad>", "</s>", "<unk>"]
_TOPICS, _TOPIC_WORDS = 4, 50


class SkippedError(Exception):
    pass


def need_gpu(feature: str) -> None:
    if not ON_GPU:
        raise SkippedError(f"{feature} needs a GPU")


def save_model(folder: Path, shape: str, auto_class: str = "AutoModel", **overrides: object) -> Path:
    kind, sizes = _SHAPES[shape]
    if not ON_GPU:
        sizes = sizes | _TINY | _TINY_NAMES.get(kind, {"intermediate_size": 64})
    ids = {"bos_token_id": 0, "pad_token_id": 1, "eos_token_id": 2}
    config = transformers.AutoConfig.for_model(kind, **sizes | ids | overrides)
    torch.manual_seed(0)
    with torch.device(DEVICE):
        getattr(transformers, auto_class).from_config(config).save_pretrained(folder / shape)
    words = [*_SPECIAL, *(f"w{number}" for number in range(config.vocab_size - len(_SPECIAL)))]
    core = Tokenizer(models.WordLevel({word: at for at, word in enumerate(words)}, unk_token="<unk>"))
    core.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    if kind != "llama":
        core.post_processor = processors.TemplateProcessing("<s> $A </s>", special_tokens=[("<s>", 0), ("</s>", 2)])
    transformers.TokenizersBackend(
        tokenizer_object=core,
        pad_token="<pad>",
        eos_token="</s>",
        unk_token="<unk>",
        model_input_names=["input_ids", "attention_mask"],
    ).save_pretrained(folder / shape)
    return folder / shape


def texts(count: int, words: tuple[int, int] = (8, 45)) -> list[str]:
    """By default as long as tweets. Text number `n` draws its words from topic `n % 4`."""
    draw = random.Random(0)
    return [
        " ".join(f"w{at % _TOPICS * _TOPIC_WORDS + draw.randrange(_TOPIC_WORDS)}" for _ in range(draw.randint(*words)))
        for at in range(count)
    ]


def write_recipe(folder: Path, task: str, words: tuple[int, int] = (8, 45), **training: object) -> Path:
    shape, auto_class = {"embedding": ("minilm", "AutoModel"), "generation": ("smollm", "AutoModelForCausalLM")}.get(
        task, ("distilbert", "AutoModel")
    )
    count = 2400 if ON_GPU else 240
    drawn = texts(count, words)
    rows = {
        "classification": lambda at: {"text": drawn[at], "label": f"topic {at % _TOPICS}"},
        # Only the pairs of topic 0 are alike, which a random model cannot know.
        "embedding": lambda at: {"text": drawn[at], "pair": drawn[at - _TOPICS], "similarity": int(at % _TOPICS == 0)},
        "generation": lambda at: {"text": drawn[at]},
    }[task]
    (folder / "rows.jsonl").write_text("".join(json.dumps(rows(at)) + "\n" for at in range(count)))
    recipe = {
        "name": "check",
        "task": task,
        "base_model": str(save_model(folder, shape, auto_class)),
        "data": {"train": "rows.jsonl", "validation_fraction": 0.1},
        "training": {"steps": 40 if ON_GPU else 12} | ({} if ON_GPU else {"learning_rate": 0.005}) | training,
    }
    (folder / "recipe.yaml").write_text(json.dumps(recipe))
    return folder / "recipe.yaml"


def seconds(work: Callable[[], object]) -> float:
    """The median of three runs after a warm-up. `work` has to bring its result to the processor, which waits for it."""
    times = []
    for _ in range(4 if ON_GPU else 2):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return statistics.median(times[1:])
