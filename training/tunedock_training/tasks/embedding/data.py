"""An embedder's files: pairs of texts, perhaps with a similarity or a negative."""

from tunedock_training.data.columns import option
from tunedock_training.data.roles import LIKE_PAIRS, RowShapes
from tunedock_training.tasks.data import NOT_ENGLISH
from tunedock_training.tasks.text_data import TextData

_PAIRS = (
    *(("text", "pair"), *LIKE_PAIRS, ("anchor", "positive"), ("query", "positive"), ("query", "passage")),
    *(("query", "document"), ("query", "answer"), ("question", "answer")),
)


class EmbeddingData(TextData):
    shapes = RowShapes(
        [{"text": text, "pair": pair} for text, pair in _PAIRS],
        f"Name the two columns of texts with {option('text')} and data.pair.",
    )
    length_limits = {"sentence_bert_config.json": "max_seq_length"}

    def suggest_base_model(self, *, english: bool) -> tuple[str, str]:
        if english:
            return "sentence-transformers/all-MiniLM-L6-v2", "For English."
        return "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2", NOT_ENGLISH
