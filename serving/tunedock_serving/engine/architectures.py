"""Where a transformers model keeps its layers, and where BERT-style encoders keep the modules of each layer."""

from typing import Any, NamedTuple

from torch import nn


class LayerPaths(NamedTuple):
    """Paths from a layer to its modules."""

    query: str = "attention.self.query"
    key: str = "attention.self.key"
    value: str = "attention.self.value"
    attention_dropout: str = "attention.self.dropout"
    attention_output: str = "attention.output.dense"
    attention_output_dropout: str | None = "attention.output.dropout"
    attention_norm: str = "attention.output.LayerNorm"
    up_projection: str = "intermediate.dense"
    activation: str = "intermediate.intermediate_act_fn"
    down_projection: str = "output.dense"
    mlp_dropout: str = "output.dropout"
    mlp_norm: str = "output.LayerNorm"
    stack: str = "encoder"
    """From the backbone to the module that calls the layers."""
    position_bias: bool = False
    """Whether attention scores get a bias by the distance between two tokens."""


LAYER_PATHS = dict.fromkeys(("bert", "roberta", "xlm-roberta", "camembert", "electra"), LayerPaths()) | {
    "distilbert": LayerPaths(
        *("attention.q_lin", "attention.k_lin", "attention.v_lin", "attention.dropout", "attention.out_lin", None),
        *("sa_layer_norm", "ffn.lin1", "ffn.activation", "ffn.lin2", "ffn.dropout", "output_layer_norm"),
        stack="transformer",
    ),
    "mpnet": LayerPaths(
        *("attention.attn.q", "attention.attn.k", "attention.attn.v", "attention.attn.dropout", "attention.attn.o"),
        *("attention.dropout", "attention.LayerNorm"),
        position_bias=True,
    ),
}


def has_fast_path(model: Any) -> bool:
    if model.config.model_type == "modernbert":
        return all(each["rope_type"] == "default" for each in model.config.rope_parameters.values())
    return is_bert_style(model)


def is_bert_style(model: Any) -> bool:
    """Whether `LAYER_PATHS` describes its layers."""
    config = model.config
    return (
        config.model_type in LAYER_PATHS
        and not getattr(config, "is_decoder", False)
        and getattr(config, "position_embedding_type", "absolute") == "absolute"
    )


def layers_of(model: Any) -> nn.ModuleList:
    """Any architecture's blocks from the input up; none for a model that reuses one block, as ALBERT does."""
    count = getattr(model.config, "num_hidden_layers", None)
    stacks = (each for each in model.base_model.modules() if isinstance(each, nn.ModuleList) and len(each) == count)
    return next(stacks, nn.ModuleList())
