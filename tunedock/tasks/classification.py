"""Classification: one label for each text, or any number of them."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from tunedock.tasks.base import Score, TaskSpec

if TYPE_CHECKING:
    from tunedock.manifest import Manifest
    from tunedock.recipe import Training

MANY_LABELS = 20


class Classification(TaskSpec):
    name = "classification"
    data_class = "tunedock_training.tasks.classification.data:ClassificationData"
    training_class = "tunedock_training.tasks.classification.task:Classification"
    predictor_class = "tunedock_serving.predictors.classification:Classifier"
    keys = (
        *("data.label", "data.label_names", "data.multi_label", "data.label_separator", "data.positive_label"),
        *("data.out_of_scope", "training.class_weights", "training.head", "abstain"),
    )
    methods = ("head",)
    scores = {
        "macro_f1": Score("Macro F1"),
        "accuracy": Score("Accuracy"),
        "macro_recall": Score("Macro recall"),
        "micro_f1": Score("Micro F1", same_as="accuracy"),
    }

    def adapter_learning_rate(self, training: Training, labels: int) -> float:
        return 1e-3 if labels > MANY_LABELS and training.head != "transformers" else 5e-4

    def small_file_budgets(self, training: Training, *, long_texts: bool) -> Sequence[tuple[int, int]]:
        if training.head == "transformers":
            return super().small_file_budgets(training, long_texts=long_texts)
        return [(100 if long_texts else 400, 8), (40, 30)]

    def is_complete(self, manifest: Manifest) -> bool:
        return len(manifest.labels) > 1

    def brief_answer(self, result: dict[str, Any], manifest: Manifest, *, in_list: bool) -> object:
        return result["scores"][manifest.positive_label] if in_list and manifest.positive_label is not None else result

    def hub_answer(self, result: dict[str, Any], manifest: Manifest, top_k: int | None) -> object:
        ranked = sorted(result["scores"].items(), key=lambda item: -item[1])
        return [{"label": label, "score": score} for label, score in ranked[:top_k]]
