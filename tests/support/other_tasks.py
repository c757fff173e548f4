"""Tiny random embedders and generators."""

import json

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from tests.support.commands import tunedock, write_csv
from tests.support.models import save_tiny_model

CONTEXT = 2048
TEMPLATE = "{% for m in messages %}{{ m.role }}: {{ m.content }}</s>{% endfor %}"
TEMPLATE += "{% if add_generation_prompt %}assistant:{% endif %}"

_SIZES = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 64}
_COMMON = _SIZES | {"max_position_embeddings": CONTEXT}
GENERATORS = {
    "llama": _COMMON | {"num_key_value_heads": 2},
    "gpt_neox": _COMMON,
    "mistral": _COMMON | {"num_key_value_heads": 1, "sliding_window": 12},
    "gpt2": {"n_embd": 32, "n_layer": 2, "n_head": 2, "n_positions": CONTEXT},
    "bloom": {"hidden_size": 32, "n_layer": 2, "n_head": 2},
    "mamba": {"hidden_size": 32, "num_hidden_layers": 2, "state_size": 4},
    "gpt_neo": {
        "hidden_size": 32,
        "num_layers": 2,
        "num_heads": 2,
        "window_size": 12,
        "attention_types": [[["global", "local"], 1]],
    },
}


def save_tiny_embedder(folder, architecture="bert", **whole):
    """In the form that most published models have: mean pooling, then normalising."""
    # Dropout would drown what little a model this small can learn about pairs.
    save_tiny_model(folder, architecture, hidden_dropout_prob=0.0, attention_probs_dropout_prob=0.0)
    steps = {"": "Transformer", "1_Pooling": "Pooling", "2_Normalize": "Normalize"}
    files = {
        "modules.json": [
            {"idx": at, "name": str(at), "path": path, "type": f"sentence_transformers.models.{kind}"}
            for at, (path, kind) in enumerate(steps.items())
        ],
        "1_Pooling/config.json": {"word_embedding_dimension": 32, "pooling_mode_mean_tokens": True},
        "sentence_bert_config.json": {"max_seq_length": 48},
        "config_sentence_transformers.json": whole,
    }
    (folder / "1_Pooling").mkdir()
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content))
    return folder


def save_tiny_generator(folder, architecture="llama", template=TEMPLATE, **settings):
    """Its tokens are bytes. Greedily it never stops, so the length of an answer is the caller's to set."""
    vocabulary = {piece: at for at, piece in enumerate(["</s>", *sorted(pre_tokenizers.ByteLevel.alphabet())])}
    core = Tokenizer(models.BPE(vocabulary, []))
    core.pre_tokenizer, core.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    tokenizer = transformers.TokenizersBackend(
        tokenizer_object=core,
        eos_token="</s>",
        chat_template=template,
        model_input_names=["input_ids", "attention_mask"],
    )
    torch.manual_seed(0)
    ids = {"bos_token_id": 0, "eos_token_id": 0, "pad_token_id": 0, "vocab_size": len(vocabulary)}
    config = transformers.AutoConfig.for_model(
        architecture, **GENERATORS[architecture] | ids | settings, initializer_range=0.3, tie_word_embeddings=False
    )
    model = transformers.AutoModelForCausalLM.from_config(config)
    letters = [at for piece, at in vocabulary.items() if piece.isascii() and piece.isalpha()]
    output = model.get_output_embeddings().weight.data
    output[[at for at in range(len(vocabulary)) if at not in letters]] = 0
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def save_in_16_bits(folder, dtype=torch.bfloat16):
    transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=dtype).save_pretrained(folder)
    return folder


def train_writer(folder, base, **training):
    """A run that has begun to learn one answer."""
    write_csv(folder / "rows.csv", [(f"question {number}", "yes") for number in range(32)], ("prompt", "answer"))
    data = {"train": "rows.csv", "validation": "rows.csv", "prompt": "prompt", "answer": "answer"}
    training = {"steps": 10, "learning_rate": 0.02} | training
    recipe = {"name": "writer", "task": "generation", "base_model": str(base), "data": data, "training": training}
    (folder / "recipe.yaml").write_text(json.dumps(recipe))
    tunedock("train", folder / "recipe.yaml", "--out", folder / "run")
    return folder / "run"
