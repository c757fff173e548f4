"""Embeddings: pairs with a similarity are put in order (CoSENT), and the others told from the rest of their batch."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from tunedock.errors import UserError
from tunedock.manifest import Manifest
from tunedock.recipe import Prompts, Training
from tunedock_serving.predictors import Model, Predictor
from tunedock_serving.predictors.base import Values
from tunedock_serving.predictors.embedding import Embedder
from tunedock_serving.protocol import Result
from tunedock_training.data.columns import name_key
from tunedock_training.data.roles import LIKE_PAIRS
from tunedock_training.data.text_rows import TextRows
from tunedock_training.evidence.checks import Check, check_fall
from tunedock_training.evidence.comparison import Comparison
from tunedock_training.evidence.report import Findings, Scores
from tunedock_training.evidence.similarity import correlations, cosines_of, rank_scores, ranks
from tunedock_training.models.base_model import BaseModel
from tunedock_training.models.methods import apply_method
from tunedock_training.models.sentence_models import architecture_of
from tunedock_training.models.tokenization import Encoded, TokenIds, tokenize
from tunedock_training.tasks.base import Task, run_texts
from tunedock_training.tasks.embedding.comparison import compare_embedders
from tunedock_training.tasks.embedding.data import EmbeddingData
from tunedock_training.tasks.embedding.prompts import describe_prompts
from tunedock_training.tasks.embedding.published import open_embedder

# Cosines are multiplied by this before either loss, as is usual for both.
_SHARPNESS = 20
_SHOWN = 15
_LEAST_COSINE = 0.99


class Embedding(Task[TextRows]):
    # A vector is many measurements.
    gate_rows = 50

    def untrained(self, base: BaseModel, training: Training) -> Model:
        layout = self.data.layout
        model = open_embedder(base, self.recipe.prompts, training.max_length, name=self.recipe.name, layout=layout)
        if (name_key(str(layout.text)), name_key(str(layout.pair))) in LIKE_PAIRS:
            model.update_manifest(embedding=Embedder(model).settings.model_copy(update={"pair_prompts": (None, None)}))
        model.module = apply_method(model.module, training).eval()
        return model

    def check_micro_batch(self, size: int) -> None:
        if size < 2 and (self.train.similarities is not None or "negative" not in self.train.columns):
            raise UserError(
                "An embedder learns by comparing the rows of a micro-batch, and each would have only one. "
                "Raise training.batch_size, or lower training.gradient_accumulation."
            )

    def encode(self, model: Model, rows: TextRows) -> Encoded:
        embedder, limit = Embedder(model), model.manifest.max_length
        columns = [
            tokenize(model.tokenizer, texts, limit, partial(embedder.prepare, prompt_name=name))
            for texts, name in zip(rows.columns.values(), _prompt_names(embedder, rows), strict=True)
        ]
        return Encoded(columns, _targets(rows))

    def step(self, model: Model, module: Any, rows: Encoded, batch: NDArray[np.intp]) -> tuple[Tensor, Tensor]:
        embedder = Embedder(model)

        def embed(column: TokenIds, name: str | None, part: NDArray[np.intp]) -> Tensor:
            inputs = column.padded(part, model.tokenizer.pad_token_id, model.device)
            if not embedder.settings.include_prompt:
                inputs["prompt_length"] = inputs["input_ids"].new_full([len(part)], embedder.prompt_length(name))
            return embedder.forward(module, inputs)

        named = zip(rows.columns, _prompt_names(embedder, self.train), strict=True)
        columns = [self.in_parts(column, batch, partial(embed, column, name)) for column, name in named]
        vectors = nn.functional.normalize(torch.stack(columns, dim=1), dim=2)
        targets = torch.from_numpy(rows.targets[batch]).to(vectors.device)
        loss = _ordering_loss if targets.is_floating_point() else _contrastive_loss
        return loss(vectors, targets) * len(batch), vectors

    def judge(self, rows: Encoded, outputs: Values) -> Scores:
        return _scores(outputs, rows.targets)

    def selection_metric(self, scores: Scores) -> float:
        return scores["spearman" if "spearman" in scores else "mrr"] - 1e-6 * scores["loss"]

    def recency_bonus(self, validation_rows: int) -> float:
        return 2 / validation_rows

    def describe(self, model: Model) -> Findings:
        rows = self.validation
        vectors = _unit(_vectors(Embedder(model), rows))
        scores = _scores(vectors, _targets(rows))
        cosines = cosines_of(vectors)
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
        return Findings(scores, Path(__file__).with_name("report_section.html"), {"pairs": pairs})

    @classmethod
    def recognises(cls, base: BaseModel) -> bool:
        is_sentence_model = (base.folder / "modules.json").is_file()
        return is_sentence_model and not architecture_of(base.folder).endswith("ForSequenceClassification")

    @classmethod
    def open_published(cls, base: BaseModel, prompts: Prompts | None) -> Model:
        return open_embedder(base, prompts)

    @classmethod
    def score(cls, predictor: Predictor, rows: TextRows) -> tuple[Scores, Values | None]:
        vectors = _vectors(predictor, rows)
        scores = _scores(_unit(vectors), _targets(rows)) if "pair" in rows.columns else {}
        return scores, None if any(_prompt_names(predictor, rows)) else vectors.reshape(-1, vectors.shape[2])

    @classmethod
    def answer_cells(cls, manifest: Manifest, result: Result) -> dict[str, Any]:
        return {"embedding": result.get("embedding"), "truncated": "truncated" in result}

    @classmethod
    def compare(cls, models: Sequence[Predictor], path: Path, overrides: Mapping[str, Any]) -> Comparison:
        if "pair" not in (rows := EmbeddingData.read(models[1].manifest, path, overrides)).columns:
            raise UserError(f"{path} has only one column of texts, and scores need pairs. Name the other with --pair.")
        return compare_embedders([_unit(_vectors(model, rows)) for model in models], _targets(rows), rows)

    @classmethod
    def check_outputs(cls, manifest: Manifest, exact: Values, outputs: Values) -> Check:
        cosine = float(torch.cosine_similarity(torch.from_numpy(exact), torch.from_numpy(outputs)).min())
        return Check(
            cosine >= _LEAST_COSINE, f"the lowest cosine with float32 is {cosine:.4f} ({_LEAST_COSINE} needed)"
        )

    @classmethod
    def check_scores(cls, exact: Scores, scores: Scores) -> list[Check]:
        return check_fall(exact, scores, ("spearman",))

    @classmethod
    def release_note(cls, manifest: Manifest) -> str | None:
        return describe_prompts(manifest.embedding) if manifest.embedding else None


def _targets(rows: TextRows) -> NDArray[Any]:
    """The similarities, or else a key for each text, by which equal ones are known."""
    if rows.similarities is not None:
        return rows.similarities
    return np.stack([texts.keys for texts in rows.columns.values()], axis=1).view(np.int64)


def _prompt_names(predictor: Predictor, rows: TextRows) -> list[str | None]:
    """For each column. Pairs with a similarity are two of a kind, and get what a caller gets who names no prompt."""
    query, document = cast(Embedder, predictor).settings.pair_prompts
    alike = rows.similarities is not None or "pair" not in rows.columns
    return [None if alike else query if role == "text" else document for role in rows.columns]


def _vectors(predictor: Predictor, rows: TextRows) -> Values:
    """By row and by column."""
    named = zip(rows.columns.values(), _prompt_names(predictor, rows), strict=True)
    return np.stack([run_texts(predictor, texts, prompt_name=name) for texts, name in named], axis=1)


def _unit(vectors: Values) -> Values:
    return np.asarray(vectors / np.maximum(np.linalg.norm(vectors, axis=2, keepdims=True), 1e-12))


def _scores(vectors: Values, targets: NDArray[Any]) -> Scores:
    return correlations(cosines_of(vectors), targets) if targets.ndim == 1 else rank_scores(ranks(vectors, targets))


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
