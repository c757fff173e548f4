"""The columns beside a generator's prompt and answer: those that make the row a chat, and those that mark it as bad."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from tunedock.errors import UserError
from tunedock_training.data import conversations
from tunedock_training.data.columns import Row, as_list, name_key
from tunedock_training.data.conversations import Messages, from_json, holds_messages, read_message, read_messages
from tunedock_training.data.roles import Columns
from tunedock_training.data.survey import Column, is_filled, unused
from tunedock_training.data.tables import cell_text, joined_cells

_PARTS = {
    "system": ("system", "system_prompt", "system_message"),
    "history": ("history",),
    "tools": ("tools", "functions"),
    "tool_calls": ("tool_calls",),
    "reasoning_content": conversations.REASONING_NAMES,
}
_VERDICTS = ("label", "kto tag", "weight", "desirable", "is good", "correct", "is correct", "accepted", "thumbs up")
_SIDES = ("user", "assistant")
_GOOD, _BAD = {"true", "1", "yes", "good", "up"}, {"false", "0", "-1", "no", "bad", "down"}


@dataclass(frozen=True)
class Exchanges:
    path: Path
    columns: Columns
    parts: dict[str, str]
    """By each key of `_PARTS` that the file has, its column."""
    verdicts: list[str]
    """Columns that are false or 0 for a bad answer."""
    is_chat: bool

    @classmethod
    def of(cls, path: Path, columns: Columns, found: Mapping[str, Column]) -> Self:
        if "text" in columns:
            return cls(path, columns, {}, [], False)
        spare = unused(found, columns.values())
        others = {name: column for name, column in spare.items() if column.values}
        keys = {name_key(name): name for name in others}
        parts = {part: keys[key] for part, names in _PARTS.items() for key in map(name_key, names) if key in keys}
        nested = any(column.nested for name, column in found.items() if name not in spare)
        return cls(path, columns, parts, _verdicts(path, others), bool(parts) or nested or "messages" in columns)

    @classmethod
    def of_questions(cls, path: Path, columns: Columns, found: Mapping[str, Column]) -> Self:
        """For rows that are to be answered, in which any answer and what is said of it do not count."""
        kept = {name_key(name) for part in ("system", "history", "tools") for name in _PARTS[part]}
        used = found.keys() - unused(found, columns.values()).keys()
        return cls.of(
            path, columns, {name: each for name, each in found.items() if name in used or name_key(name) in kept}
        )

    def question(self, row: Row) -> Messages:
        """The chat without its last answer."""
        messages = self.messages(row)
        while messages and messages[-1]["role"] == "assistant":
            messages.pop()
        return messages if messages and (messages[-1]["content"] or messages[-1]["role"] == "tool") else []

    def is_bad(self, row: Row) -> bool:
        return any(str(row.cells.get(name)).strip().lower().removesuffix(".0") in _BAD for name in self.verdicts)

    def messages(self, row: Row) -> Messages:
        """`row.values` are those of `columns`, in order."""
        path, line, values = self.path, row.line, iter(row.values)
        cells = {role: [next(values) for _ in as_list(column)] for role, column in self.columns.items()}
        more = {part: cell for part, name in self.parts.items() if is_filled(cell := row.cells.get(name))}
        asked = cells.get("messages") or cells["prompt"]
        if "messages" in cells or holds_messages(asked[0]):
            messages = read_messages(path, line, asked[0])
            if (context := joined_cells(path, line, asked[1:])) and messages:
                messages[-1]["content"] += f"\n\n{context}"
        else:
            messages = [{"role": "user", "content": joined_cells(path, line, asked)}]
        earlier = self._history(line, more.get("history", []))
        if "answer" in cells:
            (answer,) = cells["answer"]
            given = read_messages(path, line, answer) if holds_messages(answer) else None
            if given and given[0]["role"] != "assistant":
                # The answer's column repeats the whole chat.
                messages, given = given[:-1], given[-1:]
            earlier += messages
            messages = given or [read_message(path, line, {"role": "assistant", "content": answer})]
        if messages and (last := {key: more[key] for key in ("tool_calls", "reasoning_content") if key in more}):
            messages[-1] = read_message(path, line, messages[-1] | last)
        # What comes before a row's own answer is there to be read.
        messages = [each | {"weight": 0} if each["role"] == "assistant" else each for each in earlier] + messages
        messages.sort(key=lambda each: each["role"] != "system" if "history" in more else 0)
        return self._opened(line, messages, more) if messages else []

    def _opened(self, line: int, messages: Messages, more: Mapping[str, Any]) -> Messages:
        if system := cell_text(self.path, line, more.get("system")):
            own = messages.pop(0)["content"] if messages[0]["role"] == "system" else ""
            messages.insert(0, {"role": "system", "content": "\n\n".join(filter(None, dict.fromkeys([system, own])))})
        if "tools" in more:
            messages[0]["tools"] = conversations.read_tools(self.path, line, more["tools"])
        return messages

    def _history(self, line: int, cell: Any) -> Messages:
        if holds_messages(cell):
            return read_messages(self.path, line, cell)
        pairs = from_json(cell)
        if not isinstance(pairs, list) or not all(isinstance(pair, list) and len(pair) == 2 for pair in pairs):
            raise UserError(
                f"{self.path}, line {line}, has a history that is neither messages nor pairs of a question and its "
                "answer. Write it as one of those in JSON, list it in data.prompt, or name it in data.ignore."
            )
        turns = ({"role": role, "content": text} for pair in pairs for role, text in zip(_SIDES, pair, strict=True))
        return [read_message(self.path, line, turn) for turn in turns]


def _verdicts(path: Path, others: Mapping[str, Column]) -> list[str]:
    found = []
    for name, column in others.items():
        marks, key = column.marks, name_key(name)
        if key in _VERDICTS and marks & _BAD:
            # A `label` of 0 and 1 may as well be a class that the answer explains.
            if not marks <= _GOOD | _BAD or (key == "label" and not marks <= {"true", "false"}):
                raise UserError(
                    f"The column {name[:40]!r} of {path} may mark some answers as bad. If it does, write true and "
                    "false in it, and only the true ones are learnt. Otherwise name it in data.ignore."
                )
            found.append(name)
    return found
