"""Random JSON Schemas, whose values are short enough for a random model to finish."""

from hypothesis import strategies as st

COSTLY = {"allOf": [{"anyOf": [{"required": [f"k{at}{side}"]} for side in "abc"]} for at in range(24)]}

_NAMES = st.text('ab"é \\', min_size=1, max_size=3)
_LEAVES = st.one_of(
    st.sampled_from([{"type": "boolean"}, {"type": "null"}, {"type": "string", "format": "date"}]),
    st.just({"type": "string", "pattern": "^[a-c]{2}-\\d$"}),
    st.builds(lambda most: {"type": "string", "minLength": most // 2, "maxLength": most}, st.integers(0, 6)),
    st.builds(lambda low: {"type": "integer", "minimum": low, "exclusiveMaximum": low + 15}, st.integers(-20, 20)),
    st.builds(
        lambda values: {"enum": values}, st.lists(_NAMES | st.integers(0, 9), min_size=1, max_size=3, unique=True)
    ),
)


def _objects(values):
    def build(properties, required):
        return {"type": "object", "properties": properties, "required": list(properties)[:required]}

    return st.builds(build, st.dictionaries(_NAMES, values, max_size=3), st.integers(0, 3))


def _containers(values):
    arrays = st.builds(lambda items: {"type": "array", "items": items, "minItems": 1, "maxItems": 2}, values)
    return arrays | _objects(values) | st.builds(lambda a, b: {"anyOf": [a, b]}, values, values)


SCHEMAS = _objects(st.recursive(_LEAVES, _containers, max_leaves=4))
