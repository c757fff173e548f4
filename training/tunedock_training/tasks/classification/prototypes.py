"""Where a cosine head starts: at each label's mean vector, and then fitted to the base model's vectors."""

import re
from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn.functional import normalize

from tunedock_serving.predictors.cosine_head import CosineHead
from tunedock_training.evidence.metrics import Marks

_ITERATIONS = 10
# How many rows' worth of evidence a channel's own variance has to outweigh, against the mean of all channels.
_VARIANCE_PRIOR = 100
# The least share of the other labels' names that a label's own name beats, on average, if the names mean anything.
_TELLING_NAMES = 0.7


def names_as_texts(labels: Sequence[str]) -> list[str]:
    """`card_arrival` and `CardArrival` read as `card arrival`. None, if the labels are numbers or codes."""
    texts = [" ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", label))).lower() for label in labels]
    words = {re.sub(r"\d", "", text).strip() for text in texts}
    return texts if all(texts) and len(words) > len(labels) / 2 and all(words) else []


def names_tell(vectors: Tensor, marks: Marks, names: Tensor) -> bool:
    """Whether each name's vector lies nearer to its own label's rows than the other names do."""
    means = normalize(vectors.new_tensor(marks.T) @ (vectors - vectors.mean(0)))
    cosines = means @ normalize(names - names.mean(0)).T
    return float((cosines < cosines.diag()[:, None]).sum()) >= _TELLING_NAMES * len(names) * (len(names) - 1)


@torch.no_grad()
def start_at_means(head: CosineHead, vectors: Tensor, marks: Marks) -> None:
    variance = vectors.var(0, correction=0)
    variance = (variance * len(vectors) + variance.mean() * _VARIANCE_PRIOR) / (len(vectors) + _VARIANCE_PRIOR)
    head.gain.copy_(variance.clamp(min=1e-12).rsqrt())
    head.offset.copy_(-vectors.mean(0) * head.gain)
    # A trace of the random start remains, for a label whose mean is that of all rows.
    head.weight.copy_(normalize(vectors.new_tensor(marks.T) @ head.directions(vectors) + 1e-4 * head.weight))


def fit_head(head: CosineHead, vectors: Tensor, loss: Callable[[Tensor], Tensor]) -> None:
    """`loss` takes the logits of `vectors`."""
    optimizer = torch.optim.LBFGS([head.weight, head.bias], max_iter=_ITERATIONS, line_search_fn="strong_wolfe")

    def closure() -> Tensor:
        optimizer.zero_grad()
        value = loss(head(vectors))
        value.backward(inputs=[head.weight, head.bias])
        return value

    optimizer.step(closure)
    optimizer.zero_grad()
    head.weight.data = normalize(head.weight.data)
