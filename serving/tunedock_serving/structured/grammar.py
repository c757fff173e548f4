"""What an answer may be, as a grammar in llguidance's dialect of Lark, which both engines enforce."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from tunedock_serving.structured.schemas import Schema, json_rule
from tunedock_serving.structured.tool_calls import CallForm

THINK, END_THINK = "<think>", "</think>"
MOST_CALLS = 16


@dataclass(frozen=True)
class Calls:
    form: CallForm
    functions: list[Schema]
    """Those that may be called, as OpenAI describes them."""
    required: bool
    parallel: bool


@dataclass(frozen=True)
class AnswerShape:
    thought: Literal["open", "possible"] | None = None
    """Whether the prompt has begun the reasoning, or the model may."""
    schema: Schema | None = None
    spaced: bool = False
    """Whether the model was trained on this schema's answers, with a space after each colon and comma."""
    calls: Calls | None = None

    @property
    def is_free(self) -> bool:
        return self.schema is None and self.calls is None


def build_grammar(shape: AnswerShape, special_ids: Mapping[str, int]) -> str:
    """A special token has no text as far as a grammar knows, and is named by its id."""
    rules = {"TEXT": r"/(.|\n)*/"}
    specials = re.compile(f"({'|'.join(map(re.escape, sorted(special_ids, key=len, reverse=True))) or '(?!)'})")

    def literal(text: str) -> str:
        pieces = filter(None, specials.split(text))
        return " ".join(f"<[{special_ids[each]}]>" if each in special_ids else json.dumps(each) for each in pieces)

    def text_up_to(marker: str, name: str) -> str:
        if marker in special_ids:
            return f"TEXT {literal(marker)}"
        rules[f"{name}[lazy]"] = f"TEXT {json.dumps(marker)}"
        return name

    bodies = []
    if shape.schema is not None and not (shape.calls and shape.calls.required):
        rules["record"] = json_rule(shape.schema, spaced=shape.spaced)
        bodies.append("record")
    if calls := shape.calls:
        form, options = calls.form, []
        for at, function in enumerate(calls.functions):
            parameters = (function.get("parameters") or {"properties": {}}) | {"type": "object"}
            rules[f"arguments_{at}"] = json_rule(parameters, lenient=not function.get("strict"))
            options.append(f"{literal(function['name'] + form.middle)} arguments_{at}")
        rules["call"] = " | ".join(options)
        more = f"({literal(form.between)} call){{0,{MOST_CALLS - 1}}}" if calls.parallel and form.between else ""
        lead = literal(form.lead)
        if not calls.required and shape.schema is None:
            bodies.append("TEXT")
            lead = f"{text_up_to(form.trigger, 'remark')} {literal(form.lead.removeprefix(form.trigger))}"
        bodies.append(f"{lead} call {more} {literal(form.tail)}")
    thought = ""
    if shape.thought:
        rest = rf"{text_up_to(END_THINK, 'reasoning')} /\n{{0,2}}/"
        thought = rest if shape.thought == "open" else f"({literal(THINK)} {rest})?"
    # Many tokenizers write a space before the first word.
    start = f'start: " "? {thought} ({" | ".join(bodies)})'
    return "\n".join([start, *(f"{name}: {rule}" for name, rule in rules.items())])
