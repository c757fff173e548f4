"""Dividing an answer's text, as it comes, into reasoning, content and tool calls."""

import secrets
from collections.abc import Callable, Sequence

from tunedock_serving.engine.detokenizer import split_at_stop
from tunedock_serving.protocol import Result, add_delta
from tunedock_serving.structured.grammar import END_THINK, THINK, AnswerShape


class AnswerParser:
    """Each state takes what it is sure of from `_held`, and returns whether another state has taken over."""

    def __init__(self, shape: AnswerShape, stop: Sequence[str], *, splits_reasoning: bool) -> None:
        """Stop strings apply to free content only, so that none can cut a record or a call short."""
        self._shape, self._stop = shape, stop if shape.schema is None else ()
        self._held, self._delta = "", Result()
        self._trims = not shape.is_free
        """Whether whitespace that comes next is only a separator."""
        self._depth, self._in_string, self._escaped = 0, False, False
        self._state: Callable[[], bool] = self._content
        if splits_reasoning:
            self._state = self._reasoning if shape.thought == "open" else self._start
            self._trims |= shape.thought == "open"
        self.calls, self.is_stopped = 0, False

    def feed(self, text: str) -> Result:
        self._held, self._delta = self._held + text, {"text": ""}
        while self._state():
            pass
        return self._delta

    def flush(self) -> Result:
        """What was held back in case more would follow."""
        if self._state == self._reasoning:
            return {"text": "", "reasoning": self._held.strip()}
        return {"text": "" if self.calls or self.is_stopped else self._held}

    def _go(self, state: Callable[[], bool], past: int = 0) -> bool:
        self._state, self._held = state, self._held[past:]
        return True

    def _trim(self) -> None:
        if self._trims:
            self._held = self._held.lstrip()
            self._trims = not self._held

    def _start(self) -> bool:
        if (start := self._held.lstrip()).startswith(THINK):
            self._held, self._trims = start, True
            return self._go(self._reasoning, len(THINK))
        return not THINK.startswith(start) and self._go(self._content)

    def _reasoning(self) -> bool:
        self._trim()
        sure, _, found = split_at_stop(self._held, [END_THINK])
        if sent := sure.rstrip():
            add_delta(self._delta, {"text": "", "reasoning": sent})
        self._held = self._held[len(sure) + len(END_THINK) if found else len(sent) :]
        self._trims |= found
        return found and self._go(self._content)

    def _content(self) -> bool:
        self._trim()
        calls = self._shape.calls
        if calls and self._shape.schema is not None:
            # Either it starts with a call, or it is a record, whose strings could hold anything.
            lead = calls.form.lead
            if self._held.startswith(lead):
                return self._go(self._name)
            return not lead.startswith(self._held) and self._go(self._record)
        triggers = [calls.form.trigger] if calls else []
        sure, _, found = split_at_stop(self._held, [*triggers, *self._stop])
        is_call = found and self._held.startswith(tuple(triggers), len(sure))
        sent = sure.rstrip() if calls and (is_call or not found) else sure
        self._delta["text"] += sent
        self._held, self.is_stopped = self._held[len(sure if found else sent) :], found and not is_call
        return is_call and self._go(self._name)

    def _record(self) -> bool:
        self._delta["text"] += self._held
        self._held = ""
        return False

    def _name(self) -> bool:
        assert self._shape.calls
        form, names = self._shape.calls.form, [each["name"] for each in self._shape.calls.functions]
        before = form.between if self.calls else form.lead
        if before is None or not self._held.startswith(before):
            return False
        if name := next((each for each in names if self._held.startswith(each + form.middle, len(before))), None):
            # Nine letters and digits, which is all that Mistral's template takes back.
            self._send_call(self.calls, id=secrets.token_hex(5)[:9], name=name, arguments="")
            self.calls += 1
            return self._go(self._arguments, len(before + name + form.middle))
        return False

    def _arguments(self) -> bool:
        end = next((at for at, mark in enumerate(self._held, 1) if self._closes(mark)), None)
        if sent := self._held[:end]:
            self._send_call(self.calls - 1, arguments=sent)
        self._held = self._held[len(sent) :]
        return end is not None and self._go(self._name)

    def _closes(self, mark: str) -> bool:
        if self._in_string:
            self._in_string = self._escaped or mark != '"'
            self._escaped = not self._escaped and mark == "\\"
            return False
        self._in_string = mark == '"'
        self._depth += (mark == "{") - (mark == "}")
        return not self._depth

    def _send_call(self, index: int, **piece: str) -> None:
        add_delta(self._delta, {"text": "", "tool_calls": [{"index": index, **piece}]})
