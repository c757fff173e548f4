"""Generation: a text in answer to each prompt."""

from typing import TYPE_CHECKING, Any

from tunedock.tasks.base import Score, TaskSpec

if TYPE_CHECKING:
    from tunedock.manifest import Manifest
    from tunedock.recipe import Training


class Generation(TaskSpec):
    name = "generation"
    data_class = "tunedock_training.tasks.generation.data:GenerationData"
    training_class = "tunedock_training.tasks.generation.task:Generation"
    predictor_class = "tunedock_serving.predictors.generation:Generator"
    keys = ("data.prompt", "data.answer", "data.messages", "generation")
    methods = ("qlora",)
    scores = {
        "perplexity": Score.error("Perplexity"),
        "exact_match": Score("Exact match"),
        "valid_json": Score("Valid JSON"),
        "field_f1": Score("Field F1"),
        "chrf": Score("chrF"),
    }
    generates = True
    max_length = 1024
    sample_request = {"input": "The movie was", "max_token_number": 10}

    def adapter_learning_rate(self, training: Training, labels: int) -> float:
        return 2e-4

    def is_complete(self, manifest: Manifest) -> bool:
        return manifest.generation is not None

    def brief_answer(self, result: dict[str, Any], manifest: Manifest, *, in_list: bool) -> object:
        return result["text"]
