"""Classification, as a task."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from tunedock.errors import UserError
from tunedock.manifest import Manifest
from tunedock.recipe import Layout, Recipe, Training
from tunedock_serving.predictors import Classifier
from tunedock_serving.predictors.base import Predictor, Values
from tunedock_serving.predictors.loading import load_backbone, load_tokenizer
from tunedock_serving.protocol import Result
from tunedock_training.base_model import BaseModel
from tunedock_training.data.dataset import Dataset, has_few_rows_a_label, load_dataset
from tunedock_training.data.examples import LabelledRows, read_examples
from tunedock_training.data.labels import label_key
from tunedock_training.evidence import metrics
from tunedock_training.evidence.thresholds import tune_thresholds
from tunedock_training.fitting.checkpoints import Fits, Fitted
from tunedock_training.fitting.speed import choose_precision
from tunedock_training.methods import apply_method, head_of
from tunedock_training.sentence_models import read_pooling
from tunedock_training.tasks.base import LEAST_ROWS, ROWS_AT_ONCE, Scores, Task, not_learnt, run_texts
from tunedock_training.tasks.classification import frozen, heads, prototypes
from tunedock_training.tasks.classification.confidence import calibrate
from tunedock_training.tasks.classification.privacy import finish_head
from tunedock_training.tasks.classification.reporting import describe_answers
from tunedock_training.tasks.classification.scoring import Answers
from tunedock_training.tasks.classification.unseen import recombine
from tunedock_training.tokenization import Encoded, agree_on_padding, choose_max_length, tokenize

_GATE_TEXTS = 600
_ROWS_FOR_A_MEAN = 32
# A row that is out of scope should have no cosine above this, and any other should have its own label's above it.
_OUT_OF_SCOPE_COSINE = 0.3


class Classification(Task[LabelledRows]):
    def __init__(self, recipe: Recipe) -> None:
        super().__init__(recipe)
        self._dataset = dataset = load_dataset(recipe)
        self.train, self.validation, self.layout = dataset.train, dataset.validation, dataset.layout
        self.folds, self.refits, self.left_out = dataset.folds, dataset.refits, dataset.left_out
        if not self.refits:
            self.validation = not_learnt(self.validation, self.train)
            self.folds = [(self.train, self.validation)]
        self.labels, self._multi_label = dataset.labels, dataset.source.multi_label
        self._learns_scope = not self._multi_label and bool(self.train.unlabelled.any())
        self._frozen: frozen.FrozenVectors | None = None

    def untrained(self, base: BaseModel, training: Training) -> Predictor:
        tokenizer, labels, own_head = load_tokenizer(base.folder), list(self.labels), []
        if cosine := heads.takes_cosine_head(base, self._dataset, training):
            model = load_backbone(base.folder)
        else:
            model, new_weights = heads.with_own_head(base, self._dataset)
            labels, own_head = heads.model_labels(model.config), head_of(model, new_weights)
        agree_on_padding(model, tokenizer)
        manifest = Manifest(
            name=self.recipe.name,
            task="classification",
            labels=labels,
            positive_label=self._dataset.positive_label,
            thresholds=[0.5] * len(labels) if self._multi_label else None,
            pooling=read_pooling(base.folder)[0] if cosine else None,
            max_length=choose_max_length(model, tokenizer, training.max_length),
            layout=self.layout,
            base_model=base.name,
            base_revision=base.revision,
            probes=[],
        )
        self.reads_first_token = manifest.pooling in (None, "cls")
        self._weights = class_weights(self._dataset, labels, training.class_weights)
        self._scope_logit = heads.cosine_scale(manifest) * _OUT_OF_SCOPE_COSINE if cosine else 0.0
        self._frozen = self._frozen or frozen.FrozenVectors(base, manifest, choose_precision(training))
        classifier = Classifier(apply_method(model, training, own_head), tokenizer, manifest)
        if cosine:
            heads.mount_cosine_head(classifier)
        return classifier

    def encode(self, predictor: Predictor, rows: LabelledRows) -> Encoded:
        targets = self._targets(metrics.combination_marks(rows, predictor.manifest.labels))[rows.combination]
        return Encoded([tokenize(predictor.tokenizer, rows.texts, predictor.manifest.max_length)], targets)

    def _targets(self, marks: metrics.Marks) -> NDArray[Any]:
        """Rows that are out of scope are one more class, after the labels."""
        return marks if self._multi_label else np.where(marks.any(axis=1), marks.argmax(axis=1), marks.shape[1])

    def begin(self, predictor: Predictor, parts: Sequence[LabelledRows]) -> Encoded | None:
        """With few rows, each label's name is one more row of that label, if the names mean something to the model."""
        head, labels = cast(Classifier, predictor).head, predictor.manifest.labels
        if head is None or self._frozen is None:
            return None
        parts = [frozen.sample(rows) for rows in parts]
        names = prototypes.names_as_texts(labels) if has_few_rows_a_label(self.train) else []
        *found, named = (
            torch.from_numpy(each).to(predictor.device) for each in self._frozen.of(*(p.texts for p in parts), names)
        )
        vectors, marks = torch.cat(found), np.concatenate([metrics.true_marks(rows, labels) for rows in parts])
        more = None
        if names and prototypes.names_tell(vectors, marks, named):
            own = np.eye(len(labels), dtype=np.bool_)
            vectors, marks = torch.cat([vectors, named]), np.concatenate([marks, own])
            more = Encoded([tokenize(predictor.tokenizer, names, predictor.manifest.max_length)], self._targets(own))
        prototypes.start_at_means(head, vectors, marks)
        targets = self._targets(marks)
        prototypes.fit_head(head, vectors, lambda logits: self._loss(logits, targets))
        return more

    def step(self, predictor: Predictor, model: Any, rows: Encoded, batch: NDArray[np.intp]) -> tuple[Tensor, Tensor]:
        column, padding = rows.columns[0], predictor.model.config.pad_token_id
        logits = self.in_parts(
            column, batch, lambda part: model(**column.padded(part, padding, predictor.device)).logits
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

    def merit(self, scores: Scores) -> float:
        """Ties go to the lower loss."""
        return scores["macro_f1"] - 1e-6 * scores["loss"]

    def head_start(self, validation_rows: int) -> float:
        """The fit on all rows runs to its end, so the fits that stand in for it are scored at theirs."""
        return 1e6 if self.refits else super().head_start(validation_rows)

    def baseline(self, untrained: Predictor) -> Scores:
        """Always giving the commonest answer."""
        labels = untrained.manifest.labels
        answers = []
        for train, held_out in self.folds:
            marks = metrics.combination_marks(train, labels)
            counts = np.bincount(train.combination, minlength=len(marks)) * (marks.any(axis=1) | self._multi_label)
            answers += [marks[counts.argmax()]] * len(held_out)
        return self._scores(metrics.true_marks(self.validation, labels), np.array(answers))

    def frozen_baseline(self, untrained: Predictor) -> Scores:
        assert self._frozen is not None
        labels, answers = untrained.manifest.labels, []
        for train, held_out in self.folds:
            train = frozen.sample(train)
            train = train.take(~train.unlabelled | self._multi_label)
            seen, unseen = self._frozen.of(train.texts, held_out.texts)
            truth = metrics.true_marks(train, labels)
            answers.append(frozen.logistic_regression(seen, truth, unseen, multi_label=self._multi_label))
        return self._scores(metrics.true_marks(self.validation, labels), np.concatenate(answers))

    def conclude(self, predictor: Predictor, fits: Fits) -> tuple[Scores, dict[str, Any]]:
        classifier = cast(Classifier, predictor)

        def load(fitted: Fitted, learnt: LabelledRows) -> None:
            fitted.load_best(classifier.model)
            if classifier.head is not None:
                rows = frozen.sample_each_label(learnt, _ROWS_FOR_A_MEAN)
                vectors = _through(classifier, classifier.vectors, rows.texts)
                marks = vectors.new_tensor(metrics.true_marks(rows, classifier.manifest.labels).T)
                finish_head(classifier.head, classifier.manifest, learnt, marks @ vectors / marks.sum(1, keepdim=True))

        evidence = []
        for fitted, (train, held_out) in zip(fits.folds, self.folds, strict=True):
            load(fitted, train)
            evidence.append(_through(classifier, classifier.evidence, held_out.texts).cpu())
        if fits.refitted is not None:
            load(fits.refitted, self.train)
        heads.unmount_cosine_head(classifier)
        answers, warnings = calibrate(classifier, self.validation, torch.cat(evidence), self.recipe.abstain.accuracy)
        return answers.scores(), describe_answers(answers) | {"warnings": warnings}

    def unseen_texts(self, held_out_rows: int) -> list[str]:
        enough = held_out_rows >= LEAST_ROWS["classification"]
        return [] if enough else recombine(frozen.sample(self.train), _GATE_TEXTS)

    def saved_rows(self) -> Iterator[dict[str, Any]]:
        outside = (self.layout.out_of_scope or [""])[0]
        for text, labels in self.validation:
            yield {"text": text, "label": labels if self._multi_label else labels[0] if labels else outside}

    @classmethod
    def read_saved(cls, manifest: Manifest, path: Path) -> LabelledRows:
        layout = Layout(multi_label=manifest.thresholds is not None, out_of_scope=manifest.layout.out_of_scope)
        return read_examples(path, layout, manifest.labels).rows

    @classmethod
    def read(cls, manifest: Manifest, path: Path, overrides: Mapping[str, Any]) -> LabelledRows:
        examples = read_examples(path, manifest.layout.with_overrides(overrides), manifest.labels)
        several = examples.multi_label and any(len(labels) != 1 for labels in examples.rows.combinations)
        if several and manifest.thresholds is None:
            raise UserError(
                "The file has rows with several labels or none, and the model gives exactly one. Correct them."
            )
        return examples.rows

    @classmethod
    def score(cls, predictor: Predictor, rows: LabelledRows) -> tuple[Scores, Values]:
        outputs = run_texts(predictor, rows.texts)
        return Answers.of(cast(Classifier, predictor), rows, outputs).scores(), outputs

    @classmethod
    def answer_cells(cls, manifest: Manifest, result: Result) -> dict[str, Any]:
        return {
            "prediction": result.get("label", result.get("labels")),
            **{f"score_{label}": result.get("scores", {}).get(label) for label in manifest.labels},
            "truncated": "truncated" in result,
            "confidence": result.get("confidence"),
            **({} if manifest.confidence.abstain_below is None else {"abstained": result.get("abstained")}),
        }


@torch.no_grad()
def _through(classifier: Classifier, forward: Callable[[Any], Tensor], texts: Sequence[str]) -> Tensor:
    parts = (texts[start : start + ROWS_AT_ONCE] for start in range(0, len(texts), ROWS_AT_ONCE))
    return torch.cat([classifier.in_batches(classifier.tokenize(part), forward) for part in parts])


def class_weights(dataset: Dataset, labels: Sequence[str], asked: str | Mapping[str, float] | None) -> Tensor | None:
    if isinstance(asked, Mapping):
        given = {label_key(label): weight for label, weight in asked.items()}
        return torch.tensor([given.get(label_key(label), 1.0) for label in labels])
    if asked is None:
        return None
    rates = heads.label_rates(dataset.train, labels)
    return (1 - rates).clamp(min=1e-4) / rates if dataset.source.multi_label else 1 / (len(labels) * rates)
