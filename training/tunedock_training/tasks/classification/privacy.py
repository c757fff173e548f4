"""A label's vector is near the mean of its rows' vectors, and one row's vector can be turned back into its text."""

import hashlib

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from tunedock.manifest import Manifest
from tunedock_serving.predictors.cosine_head import CosineHead
from tunedock_training.data.examples import LabelledRows
from tunedock_training.evidence.metrics import true_marks
from tunedock_training.tasks.classification.heads import cosine_scale

# By a label's number of different texts: the length of the noise that is added to its vector, whose length is 1.
_NOISE = {1: 1.0, 2: 0.6}


@torch.no_grad()
def finish_head(head: CosineHead, manifest: Manifest, rows: LabelledRows, means: Tensor) -> None:
    """Gives the head each label's mean vector, and hides the rows of labels that have only one or two.

    Such a label's vector gets noise, and so do the others as far as they lie along it. Its mean is made from that
    vector, and so tells no more. The noise is seeded by all of the texts, so a run repeats, and nobody who lacks them
    can draw it again.
    """
    _, firsts = np.unique(np.column_stack([rows.keys, rows.combination.astype(np.uint64)]), axis=0, return_index=True)
    counts = true_marks(rows.take(firsts), manifest.labels).sum(axis=0)
    strengths = means.new_tensor([_NOISE.get(count, 0.0) for count in counts.tolist()])
    weight, lengths = normalize(head.weight), means.norm(dim=1, keepdim=True)
    if strengths.any():
        generator = np.random.default_rng(int.from_bytes(hashlib.blake2b(np.sort(rows.keys).tobytes()).digest()))
        draws = means.new_tensor(generator.standard_normal(weight.shape))
        if 2 * len(weight) <= weight.shape[1]:
            # Texts lie mostly along the labels' vectors, so noise across those moves the scores least.
            draws -= draws @ torch.linalg.pinv(weight) @ weight
        shares = weight @ weight.T * strengths
        weight += normalize(shares @ draws) * shares.abs().amax(1, keepdim=True)
        # Or the sum of all rows, less those of the other labels, would give a rare one's.
        head.offset.add_(means.new_tensor(generator.standard_normal(weight.shape[1])) * 2 / len(rows))
        reach = (means * head.gain + head.offset).norm(dim=1, keepdim=True)
        means = torch.where(strengths[:, None] > 0, (reach * weight - head.offset) / head.gain, means)
    head.scale.copy_(cosine_scale(manifest) * weight.norm(dim=1))
    head.weight.copy_(normalize(weight))
    head.means.copy_(means / lengths)
