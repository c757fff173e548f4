"""A generator's loss on the tokens that rows teach."""

import math
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from tunedock_serving.engine.grouping import group_by_length
from tunedock_serving.predictors.generation import Generator
from tunedock_training.models.tokenization import Encoded
from tunedock_training.tasks.generation.transcripts import GIVEN

_SCORED_TOKENS, _SPARE_PADDING = 1024, 32


def losses(generator: Generator, module: Any, rows: Encoded, batch: NDArray[np.intp]) -> Tensor:
    """For each example, the sum over the tokens that it teaches."""
    # Padding is known by its place and not by its id, which is often that of the end-of-text token.
    inputs = rows.columns[0].padded(batch, GIVEN - generator.tokenizer.pad_token_id, generator.device)
    stored = inputs["input_ids"]
    inputs["input_ids"], taught = torch.where(stored < 0, GIVEN - stored, stored), stored[:, 1:] >= 0
    # The output layer is much of a small model's work, and is needed only where there is something to learn.
    output_layer = generator.module.get_output_embeddings()
    with output_layer.register_forward_pre_hook(lambda _, states: (states[0][:, :-1][taught][None],)):
        logits = module(**inputs).logits[0]
    each = nn.functional.cross_entropy(logits.float(), stored[:, 1:][taught], reduction="none")
    return each.new_zeros(len(batch)).index_add(0, taught.nonzero()[:, 0], each)


@torch.inference_mode()
def all_losses(generator: Generator, rows: Encoded) -> NDArray[np.float64]:
    found = np.zeros(len(rows))
    for group in group_by_length(rows.lengths, _SPARE_PADDING, _SCORED_TOKENS):
        found[group] = losses(generator, generator.module, rows, group).cpu().numpy()
    return found


def perplexity(loss: float, tokens: float) -> dict[str, float]:
    return {"perplexity": math.exp(min(loss / max(tokens, 1), 50))}
