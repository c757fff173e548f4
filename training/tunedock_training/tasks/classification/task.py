"""Classification, as a task."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from tunedock.manifest import Manifest
from tunedock.recipe import Prompts, Training
from tunedock_serving.predictors import Model, Predictor
from tunedock_serving.predictors.base import Values
from tunedock_serving.predictors.classification import Classifier
from tunedock_serving.predictors.cosine_head import CosineHead
from tunedock_serving.predictors.decisions import DecisionRule
from tunedock_serving.predictors.loading import load_backbone, load_tokenizer
from tunedock_serving.protocol import Result
from tunedock_training.data.examples import LabelledRows
from tunedock_training.evidence import metrics
from tunedock_training.evidence.checks import Check, check_fall
from tunedock_training.evidence.comparison import Comparison
from tunedock_training.evidence.report import Findings, Scores
from tunedock_training.evidence.thresholds import tune_thresholds
from tunedock_training.models.base_model import BaseModel
from tunedock_training.models.checkpoints import Fits, Fitted
from tunedock_training.models.methods import apply_method, head_of
from tunedock_training.models.precision import choose_precision
from tunedock_training.models.published import model_labels, new_manifest
from tunedock_training.models.sentence_models import read_pooling
from tunedock_training.models.tokenization import Encoded, agree_on_padding, choose_max_length, tokenize
from tunedock_training.tasks.base import ROWS_AT_ONCE, Task, run_texts
from tunedock_training.tasks.classification import frozen, heads, prototypes
from tunedock_training.tasks.classification.comparison import compare_classifiers
from tunedock_training.tasks.classification.confidence import calibrate
from tunedock_training.tasks.classification.data import ClassificationData
from tunedock_training.tasks.classification.dataset import has_few_rows_a_label
from tunedock_training.tasks.classification.privacy import finish_head
from tunedock_training.tasks.classification.published import open_classifier
from tunedock_training.tasks.classification.reporting import describe_answers
from tunedock_training.tasks.classification.scoring import Answers
from tunedock_training.tasks.classification.unseen import recombine

_GATE_TEXTS = 600
_LEAST_AGREEMENT = 0.99
_ROWS_FOR_A_MEAN = 32
# A row that is out of scope should have no cosine above this, and any other should have its own label's above it.
_OUT_OF_SCOPE_COSINE = 0.3


class Classification(Task[LabelledRows]):
    # Fewer labels cannot show half a point.
    gate_rows = 200
    gate_takes_bare_texts = True
    has_independent_rows = True

    def __init__(self, data: ClassificationData) -> None:
        super().__init__(data)
        self._dataset, self._multi_label = data.dataset, data.dataset.source.multi_label
        self._learns_scope = not self._multi_label and bool(self.train.unlabelled.any())
        self._frozen: frozen.FrozenVectors | None = None

    def untrained(self, base: BaseModel, training: Training) -> Model:
        tokenizer, labels, own_head = load_tokenizer(base.folder), list(self.data.labels), []
        if cosine := heads.takes_cosine_head(base, self._dataset, training):
            module = load_backbone(base.folder)
        else:
            module, new_weights = heads.with_own_head(base, self._dataset)
            labels, own_head = model_labels(module.config), head_of(module, new_weights)
        agree_on_padding(module, tokenizer)
        manifest = new_manifest(
            base,
            self.recipe.task,
            self.recipe.name,
            labels=labels,
            positive_label=self._dataset.positive_label,
            thresholds=[0.5] * len(labels) if self._multi_label else None,
            pooling=read_pooling(base.folder)[0] if cosine else None,
            max_length=choose_max_length(module, tokenizer, training.max_length),
            layout=self.data.layout,
        )
        self.reads_first_token = manifest.pooling in (None, "cls")
        self._weights = heads.class_weights(self._dataset, labels, training.class_weights)
        self._scope_logit = heads.cosine_scale(manifest) * _OUT_OF_SCOPE_COSINE if cosine else 0.0
        self._frozen = self._frozen or frozen.FrozenVectors(base, manifest, choose_precision(training))
        model = Model(apply_method(module, training, own_head), tokenizer, manifest)
        if cosine:
            heads.mount_cosine_head(model)
        return model

    def encode(self, model: Model, rows: LabelledRows) -> Encoded:
        targets = self._targets(metrics.combination_marks(rows, model.manifest.labels))[rows.combination]
        return Encoded([tokenize(model.tokenizer, rows.texts, model.manifest.max_length)], targets)

    def _targets(self, marks: metrics.Marks) -> NDArray[Any]:
        """Rows that are out of scope are one more class, after the labels."""
        return marks if self._multi_label else np.where(marks.any(axis=1), marks.argmax(axis=1), marks.shape[1])

    def begin(self, model: Model, parts: Sequence[LabelledRows]) -> Encoded | None:
        """With few rows, each label's name is one more row of that label, if the names mean something to the model."""
        head, labels = model.head, model.manifest.labels
        if not isinstance(head, CosineHead) or self._frozen is None:
            return None
        parts = [frozen.sample(rows) for rows in parts]
        names = prototypes.names_as_texts(labels) if has_few_rows_a_label(self.train) else []
        *found, named = (
            torch.from_numpy(each).to(model.device) for each in self._frozen.of(*(p.texts for p in parts), names)
        )
        vectors, marks = torch.cat(found), np.concatenate([metrics.true_marks(rows, labels) for rows in parts])
        more = None
        if names and prototypes.names_tell(vectors, marks, named):
            own = np.eye(len(labels), dtype=np.bool_)
            vectors, marks = torch.cat([vectors, named]), np.concatenate([marks, own])
            more = Encoded([tokenize(model.tokenizer, names, model.manifest.max_length)], self._targets(own))
        prototypes.start_at_means(head, vectors, marks)
        targets = self._targets(marks)
        prototypes.fit_head(head, vectors, lambda logits: self._loss(logits, targets))
        return more

    def step(self, model: Model, module: Any, rows: Encoded, batch: NDArray[np.intp]) -> tuple[Tensor, Tensor]:
        column, padding = rows.columns[0], model.module.config.pad_token_id
        logits = self.in_parts(
            column, batch, lambda part: module(**column.padded(part, padding, model.device)).logits
        ).float()
        return self._loss(logits, rows.targets[batch]), logits.sigmoid() if self._multi_label else logits

    def _loss(self, logits: Tensor, marks: NDArray[Any]) -> Tensor:
        """Summed over the rows."""
        targets, labels = torch.from_numpy(marks).to(logits.device), logits.shape[1]
        weights = None if self._weights is None else self._weights.to(logits.device)
        if self._multi_label:
            return functional.binary_cross_entropy_with_logits(logits, targets.float(), pos_weight=weights) * len(marks)
        if self._learns_scope:
            logits = functional.pad(logits, (0, 1), value=self._scope_logit)
            weights = None if weights is None else functional.pad(weights, (0, 1), value=1)
        ignored = -1 if self._learns_scope else labels
        return functional.cross_entropy(logits, targets, weight=weights, ignore_index=ignored, reduction="sum")

    def judge(self, rows: Encoded, outputs: Values) -> Scores:
        if self._multi_label:
            return metrics.scores(rows.targets, outputs >= tune_thresholds(rows.targets, outputs), multi_label=True)
        truth = rows.targets[:, None] == np.arange(outputs.shape[1])
        return self._scores(truth, metrics.top_marks(outputs))

    def _scores(self, truth: metrics.Marks, predicted: metrics.Marks) -> Scores:
        inside = truth.any(axis=1) | self._multi_label
        return metrics.scores(truth[inside], predicted[inside], multi_label=self._multi_label)

    def selection_metric(self, scores: Scores) -> float:
        """Ties go to the lower loss."""
        return scores["macro_f1"] - 1e-6 * scores["loss"]

    def recency_bonus(self, validation_rows: int) -> float:
        """The fit on all rows runs to its end, so the fits that stand in for it are scored at theirs."""
        return 1e6 if self.data.refits else 2 / validation_rows

    def baseline(self, untrained: Model) -> Scores:
        """Always giving the commonest answer."""
        labels = untrained.manifest.labels
        answers = []
        for train, held_out in self.folds:
            marks = metrics.combination_marks(train, labels)
            counts = np.bincount(train.combination, minlength=len(marks)) * (marks.any(axis=1) | self._multi_label)
            answers += [marks[counts.argmax()]] * len(held_out)
        return self._scores(metrics.true_marks(self.validation, labels), np.array(answers))

    def frozen_baseline(self, untrained: Model) -> Scores:
        assert self._frozen is not None
        labels, answers = untrained.manifest.labels, []
        for train, held_out in self.folds:
            train = frozen.sample(train)
            train = train.take(~train.unlabelled | self._multi_label)
            seen, unseen = self._frozen.of(train.texts, held_out.texts)
            truth = metrics.true_marks(train, labels)
            answers.append(frozen.logistic_regression(seen, truth, unseen, multi_label=self._multi_label))
        return self._scores(metrics.true_marks(self.validation, labels), np.concatenate(answers))

    def conclude(self, model: Model, fits: Fits) -> Findings:
        classifier = Classifier(model)

        def load(fitted: Fitted, learnt: LabelledRows) -> None:
            fitted.load_best(model.module)
            if isinstance(model.head, CosineHead):
                rows = frozen.sample_each_label(learnt, _ROWS_FOR_A_MEAN)
                vectors = _through(classifier, partial(classifier.vectors, model.module), rows.texts)
                marks = vectors.new_tensor(metrics.true_marks(rows, model.manifest.labels).T)
                finish_head(model.head, model.manifest, learnt, marks @ vectors / marks.sum(1, keepdim=True))

        evidence = []
        for fitted, (train, held_out) in zip(fits.folds, self.folds, strict=True):
            load(fitted, train)
            evidence.append(_through(classifier, partial(classifier.evidence, model.module), held_out.texts).cpu())
        if fits.refitted is not None:
            load(fits.refitted, self.train)
        heads.unmount_cosine_head(model)
        return describe_answers(*calibrate(model, self.validation, torch.cat(evidence), self.recipe.abstain.accuracy))

    def warn_if_no_better(self, scores: Scores, baseline: Scores) -> list[str]:
        # Guessing at random beats the majority class on macro F1, so the overall score is what shows any learning.
        overall = "micro_f1" if self._multi_label else "accuracy"
        if scores[overall] > baseline[overall]:
            return []
        return [
            f"This model does no better than always giving the commonest answer: its {overall} is "
            f"{scores[overall]:.3f} against {baseline[overall]:.3f} (macro_f1 {scores['macro_f1']:.3f} against "
            f"{baseline['macro_f1']:.3f}). Check the columns and labels, add rows, train for longer, or change "
            "training.learning_rate."
        ]

    def unseen_texts(self, held_out_rows: int) -> list[str]:
        enough = held_out_rows >= self.gate_rows
        return [] if enough else recombine(frozen.sample(self.train), _GATE_TEXTS)

    @classmethod
    def open_published(cls, base: BaseModel, prompts: Prompts | None) -> Model:
        return open_classifier(base)

    @classmethod
    def score(cls, predictor: Predictor, rows: LabelledRows) -> tuple[Scores, Values]:
        outputs = run_texts(predictor, rows.texts)
        return Answers.of(predictor.manifest, rows, outputs).scores(), outputs

    @classmethod
    def answer_cells(cls, manifest: Manifest, result: Result) -> dict[str, Any]:
        return {
            "prediction": result.get("label", result.get("labels")),
            **{f"score_{label}": result.get("scores", {}).get(label) for label in manifest.labels},
            "truncated": "truncated" in result,
            "confidence": result.get("confidence"),
            **({} if manifest.confidence.abstain_below is None else {"abstained": result.get("abstained")}),
        }

    @classmethod
    def compare(cls, models: Sequence[Predictor], path: Path, overrides: Mapping[str, Any]) -> Comparison:
        return compare_classifiers(models, path, overrides)

    @classmethod
    def label_agreement(cls, manifest: Manifest, first: Values, second: Values) -> float:
        rule = DecisionRule(manifest)
        return float((rule.decide(first) == rule.decide(second)).all(axis=1).mean())

    @classmethod
    def check_outputs(cls, manifest: Manifest, exact: Values, outputs: Values) -> Check:
        share = cls.label_agreement(manifest, exact, outputs)
        return Check(
            share >= _LEAST_AGREEMENT, f"{share:.2%} of labels equal float32's ({_LEAST_AGREEMENT:.0%} needed)"
        )

    @classmethod
    def check_scores(cls, exact: Scores, scores: Scores) -> list[Check]:
        return check_fall(exact, scores, ("accuracy", "macro_f1", "micro_f1"))


@torch.no_grad()
def _through(classifier: Classifier, forward: Callable[[Any], Tensor], texts: Sequence[str]) -> Tensor:
    parts = (texts[start : start + ROWS_AT_ONCE] for start in range(0, len(texts), ROWS_AT_ONCE))
    return torch.cat([classifier.in_batches(classifier.tokenize(part), forward) for part in parts])
