"""A JSON Schema as a rule of llguidance's grammars. It needs no torch, so that `check` can use it."""

import json
import re
from collections.abc import Iterator
from typing import Any

from tunedock_serving.protocol import RequestError

Schema = dict[str, Any]

MOST_BYTES, MOST_DEPTH = 2**16, 64
_MOST_REFERRING, _MOST_REPEATS = 400, 1000
# With these, a token's mask takes some 15 ms at most, and a grammar some 100 MB.
LIMITS: dict[str, Any] = {"max_lexer_states": 50_000, "max_grammar_size": 100_000, "verbose_errors": False}
_ONE, _MANY = ("items", "additionalProperties"), ("anyOf", "prefixItems")
_NAMED = ("properties", "$defs", "definitions")
_OPENING = {"additionalProperties", "patternProperties", "minProperties"}


def json_rule(schema: Schema, *, spaced: bool = False, lenient: bool = False) -> str:
    """Its only whitespace is one space after each colon and comma, which `spaced` requires.

    A keyword that no grammar can enforce is an error, unless `lenient`.
    """
    _refuse_costly(schema)
    if not any(map(_intersects, _objects(schema, 0))):
        schema = _closed(schema)
    space = " " if spaced else " ?"
    options = {"whitespace_flexible": False, "item_separator": f",{space}", "key_separator": f":{space}"}
    text = json.dumps(schema | {"x-guidance": options | {"lenient": lenient}})
    if len(text) > MOST_BYTES:
        raise RequestError(400, f"The schema is over {MOST_BYTES // 1024} KiB. Send a smaller one.")
    return f"%json {text}"


def check_depth[T](value: T) -> T:
    """Before anything walks it by recursion."""
    for _ in _objects(value, 0):
        pass
    return value


def refusal(error: str) -> RequestError:
    """From llguidance's message, which goes on to quote the grammar."""
    cause = re.sub(r"^(at \d+\(\d+\): |failed to compile JSON schema: )+", "", error.strip().partition("\n")[0])
    return RequestError(400, f"The schema is unsupported or too costly ({cause[:200]}). Simplify it.")


def _refuse_costly(schema: Schema) -> None:
    """llguidance has no limit of its own on these. One overflows its stack, and the other stalls a whole batch."""
    if _on_the_way_to_references(schema) > _MOST_REFERRING:
        raise refusal(f"over {_MOST_REFERRING} of its parts lead to a $ref")
    if any(_least_repeats(part) > _MOST_REPEATS for part in _objects(schema, 0)):
        raise refusal(f"a pattern or a constant asks for over {_MOST_REPEATS} characters")


def _on_the_way_to_references(value: Any) -> int:
    parts = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    below = sum(map(_on_the_way_to_references, parts))
    return below + (isinstance(value, dict) and bool(below or "$ref" in value))


def _least_repeats(part: Schema) -> int:
    constants = [part.get("const"), *(part["enum"] if isinstance(part.get("enum"), list) else ())]
    named = part.get("patternProperties")
    patterns = [part.get("pattern"), *(named if isinstance(named, dict) else ())]
    return max(*map(len, map(str, constants)), 0, *(_repeats(each) for each in patterns if isinstance(each, str)))


def _repeats(pattern: str) -> int:
    """How many characters its counts, as in (a{9}){9}, add to it at least."""
    groups, last = [0], 1
    for mark, count in re.findall(r"(\\.|[^{])|\{(\d{1,9})", pattern):
        if count:
            groups[-1] += last * max(0, int(count) - 1)
        elif mark == ")" and groups[1:]:
            last = groups.pop() + 1
            groups[-1] += last - 1
        else:
            groups, last = groups + [0] * (mark == "("), 1
    return sum(groups)


def _objects(value: Any, depth: int) -> Iterator[Schema]:
    if depth > MOST_DEPTH:
        raise RequestError(400, f"A schema or a call is nested over {MOST_DEPTH} deep. Send a flatter one.")
    if isinstance(value, dict):
        yield value
    for each in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _objects(each, depth + 1)


def _intersects(part: Schema) -> bool:
    """Where schemas combine, closing one of them could rule out, or let in, what the whole does not."""
    keys = part.keys()
    return bool(keys & {"allOf", "oneOf"} or (keys & {"anyOf", "$ref"} and keys & {"properties", "required", "items"}))


def _closed(schema: Any) -> Any:
    """An object that lists its properties gets no others. That still fits, and a model cannot add keys for ever."""
    if not isinstance(schema, dict):
        return schema
    closed = dict(schema)
    for key, value in schema.items():
        if key in _ONE:
            closed[key] = _closed(value)
        elif key in _MANY and isinstance(value, list):
            closed[key] = [_closed(each) for each in value]
        elif key in _NAMED and isinstance(value, dict):
            closed[key] = {name: _closed(each) for name, each in value.items()}
    listed, required = schema.get("properties"), schema.get("required", [])
    is_whole = isinstance(listed, dict) and isinstance(required, list) and all(str(each) in listed for each in required)
    return closed | {"additionalProperties": False} if is_whole and not schema.keys() & _OPENING else closed
