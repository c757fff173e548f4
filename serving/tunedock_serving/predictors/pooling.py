"""From the states of a padded batch's tokens to one vector for each text."""

import torch
from torch import Tensor


def pool(mode: str, states: Tensor, mask: Tensor) -> Tensor:
    places = torch.arange(1, mask.shape[1] + 1, device=mask.device)
    texts = torch.arange(len(mask), device=mask.device)
    match mode:
        case "cls":
            return states[texts, mask.argmax(1)]
        case "lasttoken":
            return states[texts, (mask * places).argmax(1)]
        case "max":
            return states.masked_fill(mask[..., None] == 0, -1e9).amax(1)
    shares = (mask * places if mode == "weightedmean" else mask)[..., None].to(states)
    total = shares.sum(1).clamp(min=1e-9)
    return (states * shares).sum(1) / (total.sqrt() if mode == "mean_sqrt_len_tokens" else total)
