"""A generator's files: plain texts, prompts with their answers, or conversations."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tunedock.recipe import Layout, Recipe
from tunedock_training.data.columns import as_list, option
from tunedock_training.data.roles import Columns, RowShapes, input_column
from tunedock_training.data.texts import Texts
from tunedock_training.tasks.data import NOT_ENGLISH
from tunedock_training.tasks.text_data import TextData

_CHATS = ("messages", "conversations", "conversation")
_PROMPTS = ("prompt", "question", "instruction", "query", "input")
_ANSWERS = ("answer", "completion", "response", "output")


class GenerationData(TextData):
    shapes = RowShapes(
        [
            *({"messages": name, "answer": "chosen"} for name in _CHATS),
            *({"prompt": name, "answer": "chosen"} for name in _PROMPTS),
            *({"messages": name} for name in (*_CHATS, "chosen")),
            *({"prompt": prompt, "answer": answer} for prompt in _PROMPTS for answer in _ANSWERS),
        ],
        f"Name a column of plain texts with {option('text')}, or else data.prompt and data.answer, or data.messages.",
        dialogue=True,
    )

    def __init__(self, recipe: Recipe) -> None:
        super().__init__(recipe)
        self.schema = None
        if path := recipe.generation.schema_file:
            from tunedock_training.tasks.generation.answer_schema import AnswerSchema, read_schema

            self.schema = read_schema(path)
            for rows in (self.source, self.validation) if recipe.data.validation else (self.source,):
                AnswerSchema(self.schema).check(rows)

    def fingerprint(self) -> dict[str, Any]:
        """The order of a schema's keys is that of the answers."""
        return super().fingerprint() | ({} if self.schema is None else {"schema": json.dumps(self.schema)})

    def suggest_base_model(self, *, english: bool) -> tuple[str, str]:
        if english:
            return "HuggingFaceTB/SmolLM2-135M-Instruct", "Small enough for a CPU. A larger model writes far better."
        return "Qwen/Qwen2.5-0.5B-Instruct", NOT_ENGLISH

    def measured_texts(self) -> Sequence[Texts]:
        return list(self.source.columns.values())

    @property
    def truncates(self) -> bool:
        """A long plain text becomes several examples."""
        return "text" not in self.columns

    @classmethod
    def input_column(cls, path: Path, layout: Layout) -> Columns:
        chats = (("messages", name) for name in (layout.messages, *_CHATS))
        return input_column(path, layout, [("prompt", as_list(layout.prompt)[0]), *chats])
