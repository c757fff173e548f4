"""Embeddings: pairs with a similarity are put in order (CoSENT), and the others told from the rest of their batch."""

from copy import copy
from functools import partial
from typing import Any, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from tunedock.errors import UserError
from tunedock.manifest import Manifest
from tunedock.recipe import Training
from tunedock_serving.predictors.base import Predictor, Values
from tunedock_serving.predictors.embedding import Embedder
from tunedock_serving.protocol import Result
from tunedock_training.base_model import BaseModel
from tunedock_training.data.text_rows import TextRows
from tunedock_training.evidence.similarity import correlations, retrieval
from tunedock_training.methods import apply_method
from tunedock_training.pretrained import open_base
from tunedock_training.tasks.base import Scores, run_texts
from tunedock_training.tasks.unlabelled import UnlabelledTask
from tunedock_training.tokenization import Encoded, TokenIds, tokenize

# Cosines are multiplied by this before either loss, as is usual for both.
_SHARPNESS = 20
_SHOWN = 15


class Embedding(UnlabelledTask):
    def untrained(self, base: BaseModel, training: Training) -> Predictor:
        predictor = open_base(
            base, "embedding", name=self.recipe.name, layout=self.layout, max_length=training.max_length
        )
        predictor.model = apply_method(predictor.model, training).eval()
        return predictor

    def check_passes(self, rows_in_a_pass: int) -> None:
        if rows_in_a_pass < 2 and (self.train.similarities is not None or "negative" not in self.train.columns):
            raise UserError(
                "An embedder learns by comparing the rows of one pass, and each pass would have only one. "
                "Raise training.batch_size, or lower training.gradient_accumulation."
            )

    def encode(self, predictor: Predictor, rows: TextRows) -> Encoded:
        prepare, limit = cast(Embedder, predictor).prepare, predictor.manifest.max_length
        columns = [tokenize(predictor.tokenizer, texts, limit, prepare) for texts in rows.columns.values()]
        return Encoded(columns, _targets(rows))

    def step(self, predictor: Predictor, model: Any, rows: Encoded, batch: NDArray[np.intp]) -> tuple[Tensor, Tensor]:
        embedder = copy(cast(Embedder, predictor))
        embedder.model = model

        def embed(column: TokenIds, part: NDArray[np.intp]) -> Tensor:
            return embedder.forward(column.padded(part, predictor.tokenizer.pad_token_id, predictor.device))

        columns = [self.in_parts(column, batch, partial(embed, column)) for column in rows.columns]
        vectors = nn.functional.normalize(torch.stack(columns, dim=1), dim=2)
        targets = torch.from_numpy(rows.targets[batch]).to(vectors.device)
        loss = _ordering_loss if targets.is_floating_point() else _contrastive_loss
        return loss(vectors, targets) * len(batch), vectors

    def judge(self, rows: Encoded, outputs: Values) -> Scores:
        return _scores(outputs, rows.targets)

    def merit(self, scores: Scores) -> float:
        return scores["spearman" if "spearman" in scores else "mrr"] - 1e-6 * scores["loss"]

    def describe(self, predictor: Predictor) -> tuple[Scores, dict[str, Any]]:
        rows = self.validation
        scores, outputs = self.score(predictor, rows)
        vectors = _by_row(outputs, rows)
        cosines = (vectors[:, 0] * vectors[:, 1]).sum(axis=1)
        if rows.similarities is None:
            surprise = -cosines
        else:
            surprise = np.abs(cosines.argsort().argsort() - rows.similarities.argsort().argsort())
        pairs = [
            {
                "line": rows.lines[at],
                "texts": [rows.columns[role][at] for role in ("text", "pair")],
                "similarity": None if rows.similarities is None else rows.similarities[at],
                "cosine": cosines[at],
            }
            for at in np.argsort(-surprise)[:_SHOWN].tolist()
        ]
        return scores, {"pairs": pairs}

    @classmethod
    def score(cls, predictor: Predictor, rows: TextRows) -> tuple[Scores, Values]:
        outputs = run_texts(predictor, rows.texts)
        return _scores(_by_row(outputs, rows), _targets(rows)) if "pair" in rows.columns else {}, outputs

    @classmethod
    def answer_cells(cls, manifest: Manifest, result: Result) -> dict[str, Any]:
        return {"embedding": result.get("embedding"), "truncated": "truncated" in result}


def _targets(rows: TextRows) -> NDArray[Any]:
    """The similarities, or else a key for each text, by which equal ones are known."""
    if rows.similarities is not None:
        return rows.similarities
    return np.stack([texts.keys for texts in rows.columns.values()], axis=1).view(np.int64)


def _by_row(outputs: Values, rows: TextRows) -> Values:
    vectors = outputs.reshape(len(rows), len(rows.columns), -1)
    return np.asarray(vectors / np.maximum(np.linalg.norm(vectors, axis=2, keepdims=True), 1e-12))


def _scores(vectors: Values, targets: NDArray[Any]) -> Scores:
    return correlations(vectors, targets) if targets.ndim == 1 else retrieval(vectors, targets)


def _ordering_loss(vectors: Tensor, similarities: Tensor) -> Tensor:
    cosines = (vectors[:, 0] * vectors[:, 1]).sum(1) * _SHARPNESS
    upsets = (cosines[:, None] - cosines)[similarities[:, None] < similarities]
    return torch.cat([upsets.new_zeros(1), upsets]).logsumexp(0)


def _contrastive_loss(vectors: Tensor, keys: Tensor) -> Tensor:
    """Each text has to pick its own pair from all of the batch's pairs and negatives."""
    count, candidates = len(keys), keys[:, 1:].T.flatten()
    logits = vectors[:, 0] @ vectors[:, 1:].transpose(0, 1).flatten(0, 1).T * _SHARPNESS
    # Neither the text itself, nor its pair again, nor another pair of the same text is a wrong answer.
    excused = (candidates == keys[:, :1]) | (candidates == keys[:, 1:2])
    excused[:, :count] |= keys[:, :1] == keys[:, 0]
    own = torch.arange(count, device=keys.device)
    excused[own, own] = False
    return nn.functional.cross_entropy(logits.masked_fill(excused, -torch.inf), own)
