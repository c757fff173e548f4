"""Embeddings: one vector for each text."""

from typing import TYPE_CHECKING, Any

from tunedock.tasks.base import Score, TaskSpec

if TYPE_CHECKING:
    from tunedock.manifest import Manifest


class Embedding(TaskSpec):
    name = "embedding"
    data_class = "tunedock_training.tasks.embedding.data:EmbeddingData"
    training_class = "tunedock_training.tasks.embedding.task:Embedding"
    predictor_class = "tunedock_serving.predictors.embedding:Embedder"
    keys = ("data.pair", "data.negative", "data.similarity", "prompts")
    scores = {
        "spearman": Score("Spearman"),
        "pearson": Score("Pearson"),
        "mrr": Score("Mean reciprocal rank"),
        "recall_at_1": Score("Pair ranked first"),
    }

    def is_complete(self, manifest: Manifest) -> bool:
        return manifest.embedding is not None

    def brief_answer(self, result: dict[str, Any], manifest: Manifest, *, in_list: bool) -> object:
        return result["embedding"]
