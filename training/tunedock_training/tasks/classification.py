"""Classification: its model, its loss and its scores."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from tunedock.errors import UserError
from tunedock.manifest import Manifest
from tunedock.recipe import Layout, Recipe, Training
from tunedock_serving.predictors.base import Predictor, Values
from tunedock_serving.predictors.classification import Classifier
from tunedock_serving.predictors.loading import load_config, load_tokenizer, load_weights
from tunedock_serving.protocol import Result
from tunedock_training.base_model import BaseModel
from tunedock_training.data.dataset import Dataset, load_dataset
from tunedock_training.data.examples import LabelledRows, read_examples
from tunedock_training.data.labels import label_key
from tunedock_training.evidence import metrics
from tunedock_training.evidence.mistakes import Answers, describe_answers
from tunedock_training.evidence.thresholds import tune_thresholds
from tunedock_training.methods import apply_method, head_of
from tunedock_training.tasks.base import Scores, Task, run_texts
from tunedock_training.tokenization import Encoded, agree_on_padding, choose_max_length, tokenize


class Classification(Task[LabelledRows]):
    def __init__(self, recipe: Recipe) -> None:
        super().__init__(recipe)
        self._dataset = dataset = load_dataset(recipe)
        self.train, self.validation, self.layout = dataset.train, dataset.validation, dataset.layout
        self._multi_label = dataset.source.multi_label

    def untrained(self, base: BaseModel, training: Training) -> Predictor:
        tokenizer = load_tokenizer(base.folder)
        model, new_weights = new_model(base, self._dataset)
        agree_on_padding(model, tokenizer)
        labels = model_labels(model.config)
        manifest = Manifest(
            name=self.recipe.name,
            task="classification",
            labels=labels,
            positive_label=self._dataset.positive_label,
            thresholds=[0.5] * len(labels) if self._multi_label else None,
            max_length=choose_max_length(model, tokenizer, training.max_length),
            layout=self.layout,
            base_model=base.name,
            base_revision=base.revision,
            probes=[],
        )
        self._weights = class_weights(self._dataset, labels, training.class_weights)
        return Classifier(apply_method(model, training, head_of(model, new_weights)), tokenizer, manifest)

    def encode(self, predictor: Predictor, rows: LabelledRows) -> Encoded:
        marks = metrics.combination_marks(rows, predictor.manifest.labels)
        targets = (marks if self._multi_label else marks.argmax(axis=1))[rows.combination]
        return Encoded([tokenize(predictor.tokenizer, rows.texts, predictor.manifest.max_length)], targets)

    def step(self, predictor: Predictor, model: Any, rows: Encoded, batch: NDArray[np.intp]) -> tuple[Tensor, Tensor]:
        column, padding = rows.columns[0], predictor.tokenizer.pad_token_id
        logits = self.in_parts(
            column, batch, lambda part: model(**column.padded(part, padding, predictor.device)).logits
        ).float()
        targets = torch.from_numpy(rows.targets[batch]).to(logits.device)
        weights = None if self._weights is None else self._weights.to(logits.device)
        if not self._multi_label:
            return nn.functional.cross_entropy(logits, targets, weight=weights, reduction="sum"), logits
        mean = nn.functional.binary_cross_entropy_with_logits(logits, targets.float(), pos_weight=weights)
        return mean * len(batch), logits.sigmoid()

    def judge(self, rows: Encoded, outputs: Values) -> Scores:
        if self._multi_label:
            return metrics.scores(rows.targets, outputs >= tune_thresholds(rows.targets, outputs), multi_label=True)
        truth = rows.targets[:, None] == np.arange(outputs.shape[1])
        return metrics.scores(truth, metrics.top_marks(outputs), multi_label=False)

    def merit(self, scores: Scores) -> float:
        """Ties go to the lower loss."""
        return scores["macro_f1"] - 1e-6 * scores["loss"]

    def baseline(self, untrained: Predictor) -> Scores:
        labels = untrained.manifest.labels
        return metrics.majority_scores(self.train, self.validation, labels, multi_label=self._multi_label)

    def conclude(self, predictor: Predictor) -> tuple[Scores, dict[str, Any]]:
        outputs = run_texts(predictor, self.validation.texts)
        truth = metrics.true_marks(self.validation, predictor.manifest.labels)
        if self._multi_label:
            predictor.manifest = predictor.manifest.model_copy(update={"thresholds": tune_thresholds(truth, outputs)})
        answers = Answers(self.validation, outputs, decide(predictor, outputs))
        scores = metrics.scores(truth, answers.predicted, multi_label=self._multi_label)
        return scores, describe_answers(predictor.manifest, answers)

    def saved_rows(self) -> Iterator[dict[str, Any]]:
        return ({"text": text, "label": labels if self._multi_label else labels[0]} for text, labels in self.validation)

    @classmethod
    def read_saved(cls, manifest: Manifest, path: Path) -> LabelledRows:
        return read_examples(path, Layout(multi_label=manifest.thresholds is not None), manifest.labels).rows

    @classmethod
    def read(cls, manifest: Manifest, path: Path, overrides: Mapping[str, Any]) -> LabelledRows:
        return read_examples(path, manifest.layout.with_overrides(overrides), manifest.labels).rows

    @classmethod
    def score(cls, predictor: Predictor, rows: LabelledRows) -> tuple[Scores, Values]:
        multi_label = predictor.manifest.thresholds is not None
        if not multi_label and any(len(labels) != 1 for labels in rows.combinations):
            raise UserError(
                "The file has rows with several labels or none, and the model gives exactly one. Correct them."
            )
        outputs = run_texts(predictor, rows.texts)
        truth = metrics.true_marks(rows, predictor.manifest.labels)
        return metrics.scores(truth, decide(predictor, outputs), multi_label=multi_label), outputs

    @classmethod
    def answer_cells(cls, manifest: Manifest, result: Result) -> dict[str, Any]:
        scores = {f"score_{label}": result.get("scores", {}).get(label) for label in manifest.labels}
        return {"prediction": result.get("label", result.get("labels")), **scores, "truncated": "truncated" in result}


def decide(predictor: Predictor, outputs: Values) -> metrics.Marks:
    return cast(Classifier, predictor).decide(outputs)


def new_model(base: BaseModel, dataset: Dataset) -> tuple[Any, list[str]]:
    """A model for these labels, and its random weights. A base that has the same labels keeps its head and order."""
    config, labels, multi_label = load_config(base.folder), dataset.labels, dataset.source.multi_label
    names = {label_key(label): label for label in labels}
    inherited = [label_key(label) for label in model_labels(config)]
    keeps_head = sorted(inherited) == sorted(names)
    config.id2label = dict(enumerate([names[key] for key in inherited] if keeps_head else labels))
    config.label2id = {label: index for index, label in config.id2label.items()}
    config.problem_type = "multi_label_classification" if multi_label else "single_label_classification"
    model, new_weights = load_weights(Classifier.model_class, base.folder, config=config)
    if not keeps_head:
        # A head of the right size for other labels would start out confidently wrong.
        backbone = set(model.base_model.modules())
        output = [each for each in model.modules() if isinstance(each, nn.Linear) and each not in backbone][-1]
        nn.init.normal_(output.weight, std=0.02)
        if output.bias is not None:
            # Most labels are absent from most rows. Starting at their base rates saves the steps spent learning that.
            rates = _rates(dataset.train, labels).clamp(1e-4, 1 - 1e-4)
            output.bias.data = torch.logit(rates) if multi_label else torch.zeros(len(labels))
    return model, new_weights


def model_labels(config: Any) -> list[str]:
    return [str(config.id2label[index]) for index in range(config.num_labels)]


def class_weights(dataset: Dataset, labels: Sequence[str], asked: str | Mapping[str, float] | None) -> Tensor | None:
    if isinstance(asked, Mapping):
        given = {label_key(label): weight for label, weight in asked.items()}
        return torch.tensor([given.get(label_key(label), 1.0) for label in labels])
    if asked is None:
        return None
    rates = _rates(dataset.train, labels)
    return (1 - rates).clamp(min=1e-4) / rates if dataset.source.multi_label else 1 / (len(labels) * rates)


def _rates(rows: LabelledRows, labels: Sequence[str]) -> torch.Tensor:
    counts = rows.label_counts()
    return torch.tensor([counts[label] / len(rows) for label in labels])
