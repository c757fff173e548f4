import contextlib
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tunedock_serving.engine.grouping import group_by_length
from tunedock_serving.protocol import RequestError, parse_body

keys = st.sampled_from(["text", "instances", "full", "other"])
values = st.recursive(
    st.none() | st.booleans() | st.floats() | st.text(st.characters()),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keys, inner),
)


@given(st.binary() | values.map(lambda value: json.dumps(value).encode()))
def test_any_body_is_refused_or_gives_texts_that_a_tokenizer_takes(body):
    with contextlib.suppress(RequestError):
        assert all(text.encode() for text in parse_body(body).texts)


@pytest.mark.parametrize(
    "body", [b'\xef\xbb\xbf["caf\xc3\xa9"]', '["café"]'.encode("utf-16"), b'[{"text": "caf\\u00e9"}]']
)
def test_bodies_as_clients_write_them(body):
    assert parse_body(body).texts == ["café"]


@given(st.lists(st.integers(1, 512)))
def test_groups_cover_every_text_within_the_budget(lengths):
    groups = list(group_by_length(lengths, 24, 1024))
    assert sorted(index for group in groups for index in group) == list(range(len(lengths)))
    assert all(len(group) * max(lengths[index] for index in group) <= 1024 for group in groups)


@pytest.mark.parametrize(
    "body",
    [
        *({"text": "a", name: 5} for name in ("max_tokens", "maxTokenNumber", "max_token_numbr", "promt_name")),
        *({"text": "a", name: 1} for name in ("temperature", "ful", "Full", "full", "parameters")),
        [{"text": "a", "prompt_name": "query"}],
    ],
)
def test_an_option_that_would_change_nothing_is_refused(body):
    with pytest.raises(RequestError, match="leave it out"):
        parse_body(json.dumps(body))


@pytest.mark.parametrize("name", ["id", "request_id", "prompt_id", "user", "source", "metadata", "timestamp", "top"])
def test_a_callers_own_field_passes(name):
    assert (
        parse_body(json.dumps({"text": "a", name: 7})).texts == parse_body(json.dumps([{"text": "a", name: 7}])).texts
    )
