"""A cell that holds a chat, in OpenAI's form or ShareGPT's."""

import json
from pathlib import Path
from typing import Any

from tunedock.errors import UserError
from tunedock_training.data.tables import cell_text

Messages = list[dict[str, str]]

_ROLES = {"system": "system", "user": "user", "human": "user", "assistant": "assistant", "gpt": "assistant"}
_EXAMPLE = '[{"role": "user", "content": "…"}, {"role": "assistant", "content": "…"}]'


def read_messages(path: Path, line: int, cell: Any) -> Messages:
    """Up to the last answer. Empty if there is no answer to learn from, or a question or an answer is empty."""
    try:
        turns = json.loads(cell if cell.strip() else "[]") if isinstance(cell, str) else cell or []
    except (ValueError, RecursionError):
        turns = None
    if not isinstance(turns, list) or not all(isinstance(turn, dict) for turn in turns):
        raise UserError(f"{path}, line {line}, has no list of messages. Write it in JSON, as {_EXAMPLE}.")
    messages = []
    for turn in turns:
        named = str(turn.get("role", turn.get("from")))
        if (role := _ROLES.get(named.strip().lower())) is None:
            raise UserError(f"{path}, line {line}, has the role {named[:40]!r}. Use system, user or assistant.")
        messages.append({"role": role, "content": cell_text(path, line, turn.get("content", turn.get("value")))})
    answers = [at for at, message in enumerate(messages) if at and message["role"] == "assistant"]
    kept = messages[: answers[-1] + 1] if answers else []
    return kept if all(message["content"] or message["role"] == "system" for message in kept) else []
