"""The base model's own vectors: where a cosine head starts, and the baseline that training has to beat."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from tunedock.manifest import Embedding, Manifest
from tunedock_serving.predictors import FastPath, Model
from tunedock_serving.predictors.base import Values
from tunedock_serving.predictors.embedding import Embedder
from tunedock_serving.predictors.loading import load_backbone, load_tokenizer
from tunedock_training.data.examples import LabelledRows
from tunedock_training.data.split import deal_folds
from tunedock_training.evidence.metrics import Marks
from tunedock_training.models.base_model import BaseModel
from tunedock_training.models.sentence_models import read_pooling
from tunedock_training.models.tokenization import agree_on_padding
from tunedock_training.tasks.base import run_texts
from tunedock_training.tasks.classification.dataset import strata_of

MOST_ROWS = 4096
_FEWEST_ROWS_A_LABEL = 4


class FrozenVectors:
    """Each text goes through the model once, however many fits ask for it."""

    def __init__(self, base: BaseModel, manifest: Manifest, dtype: torch.dtype) -> None:
        settings = Embedding(pooling=read_pooling(base.folder)[:1], normalize=False)
        self._manifest = manifest.model_copy(update={"embedding": settings})
        self._base, self._dtype = base, dtype
        self._known: dict[str, Values] = {}

    def of(self, *parts: Sequence[str]) -> list[Values]:
        if new := [text for text in dict.fromkeys(text for part in parts for text in part) if text not in self._known]:
            self._known.update(zip(new, run_texts(self._load(), new), strict=True))
        return [np.array([self._known[text] for text in part], np.float32) for part in parts]

    def _load(self) -> Embedder:
        folder = self._base.folder
        model = Model(load_backbone(folder), load_tokenizer(folder), self._manifest)
        agree_on_padding(model.module, model.tokenizer)
        fast = FastPath("bfloat16" if self._dtype == torch.bfloat16 else "float32", "cpu", folder)
        return Embedder(model, fast if model.device.type == "cpu" else None)


def sample(rows: LabelledRows) -> LabelledRows:
    """About `MOST_ROWS` at most, with each label's share kept, and every label present."""
    if len(rows) <= MOST_ROWS:
        return rows
    strata = strata_of(rows)
    taken = deal_folds(rows.keys, strata, -(-len(rows) // MOST_ROWS), seed=0) == 0
    return rows.take(taken | np.isin(rows.keys, sample_each_label(rows, _FEWEST_ROWS_A_LABEL).keys))


def sample_each_label(rows: LabelledRows, count: int) -> LabelledRows:
    """At least `count` different texts of each label that has so many."""
    taken = np.zeros(len(rows), np.bool_)
    for label in rows.label_counts():
        own = np.flatnonzero(rows.has_label(label))
        taken[own[np.unique(rows.keys[own], return_index=True)[1][:count]]] = True
    return rows.take(taken)


def logistic_regression(train: Values, truth: Marks, unseen: Values, *, multi_label: bool) -> Marks:
    """The answers for `unseen` of scikit-learn's, as it comes, on standardised vectors."""
    # It takes a second to import, which only a finished training should pay.
    from sklearn.linear_model import LogisticRegression
    from sklearn.multiclass import OneVsRestClassifier
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    def answers(model: Any, targets: NDArray[Any]) -> NDArray[Any]:
        with warnings.catch_warnings(action="ignore"):
            return np.asarray(make_pipeline(StandardScaler(), model).fit(train, targets).predict(unseen))

    if multi_label:
        return answers(OneVsRestClassifier(LogisticRegression()), truth).astype(np.bool_)
    return np.asarray(answers(LogisticRegression(), truth.argmax(axis=1))[:, None] == np.arange(truth.shape[1]))
