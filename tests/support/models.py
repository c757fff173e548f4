"""Tiny random models of real architectures, which need no download."""

import csv
from pathlib import Path

import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers, processors

ROOT = Path(__file__).parents[2]
REVIEWS = ROOT / "recipes" / "reviews.csv"
WINDOW = 64

_ENCODER = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 64}
_IDS = {"pad_token_id": 1, "bos_token_id": 0, "eos_token_id": 2}
ARCHITECTURES = {
    "bert": _ENCODER | _IDS | {"max_position_embeddings": WINDOW},
    "distilbert": {"dim": 32, "n_layers": 2, "n_heads": 2, "hidden_dim": 64, "max_position_embeddings": WINDOW} | _IDS,
    "roberta": _ENCODER | _IDS | {"max_position_embeddings": WINDOW + 2},
    "xlm-roberta": _ENCODER | _IDS | {"max_position_embeddings": WINDOW + 2},
    "mpnet": _ENCODER | _IDS | {"max_position_embeddings": WINDOW + 2},
    "electra": _ENCODER | _IDS | {"embedding_size": 16, "max_position_embeddings": WINDOW},
    "modernbert": _ENCODER | _IDS | {"cls_token_id": 0, "sep_token_id": 2, "max_position_embeddings": WINDOW},
    "deberta-v2": _ENCODER | _IDS | {"pooler_hidden_size": 32, "max_position_embeddings": WINDOW},
    "gpt2": {"n_embd": 32, "n_layer": 2, "n_head": 2, "n_positions": WINDOW, "bos_token_id": 2, "eos_token_id": 2},
    "bloom": {"hidden_size": 32, "n_layer": 2, "n_head": 2} | _IDS,
}


def review_rows():
    with REVIEWS.open(encoding="utf-8") as file:
        return [(row["text"], row["label"]) for row in csv.DictReader(file)]


def tiny_tokenizer(architecture):
    """As with the real ones, GPT-2's has no padding token and BLOOM's pads on the left."""
    splitter = pre_tokenizers.Whitespace()
    words = sorted({word for text, _ in review_rows() for word, _ in splitter.pre_tokenize_str(text)})
    vocabulary = {word: index for index, word in enumerate(["<s>", "<pad>", "</s>", "<unk>", *words])}
    core = Tokenizer(models.WordLevel(vocabulary, unk_token="<unk>"))
    core.pre_tokenizer = splitter
    if architecture not in ("gpt2", "bloom"):
        core.post_processor = processors.TemplateProcessing("<s> $A </s>", special_tokens=[("<s>", 0), ("</s>", 2)])
    settings = {
        "gpt2": {},
        "bloom": {"pad_token": "<pad>", "padding_side": "left", "model_max_length": WINDOW},
    }.get(architecture, {"pad_token": "<pad>"})
    return transformers.TokenizersBackend(
        tokenizer_object=core,
        eos_token="</s>",
        unk_token="<unk>",
        model_input_names=["input_ids", "attention_mask"],
        **settings,
    )


def save_tiny_model(folder, architecture="bert", *, labels=None, seed=0, **overrides):
    """A bare backbone, or with `labels` a classifier. Its weights are large enough for answers to differ by text."""
    torch.manual_seed(seed)
    tokenizer = tiny_tokenizer(architecture)
    settings = ARCHITECTURES.get(architecture, {}) | {"vocab_size": len(tokenizer), "initializer_range": 0.2}
    if labels:
        settings["id2label"] = dict(enumerate(labels))
    config = transformers.AutoConfig.for_model(architecture, **settings | overrides)
    kind = transformers.AutoModelForSequenceClassification if labels else transformers.AutoModel
    kind.from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder
