"""Grammars, tool calls and reasoning, without a server."""

import json
import threading

import jsonschema
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from tests.support.other_tasks import TEMPLATE, save_tiny_generator
from tests.support.schemas import SCHEMAS
from tunedock_serving.predictors.generation import Generator
from tunedock_serving.protocol import add_delta
from tunedock_serving.structured import constraint
from tunedock_serving.structured.grammar import AnswerShape, Calls
from tunedock_serving.structured.parser import AnswerParser
from tunedock_serving.structured.tool_calls import HERMES
from tunedock_training.runs.opening import load_model

CALLS = {
    "hermes": "<tool_call>\n{{ c.function | tojson }}\n</tool_call>{{ '\n' * (not loop.last) }}",
    "llama": '{"name": "{{ c.function.name }}", "parameters": {{ c.function.arguments | tojson }}}',
    "mistral": "[CALL]{{ c.function.name }}[ARGS]{{ c.function.arguments | tojson }}",
    "xml": "<f={{ c.function.name }}>{% for k, v in c.function.arguments.items() %}<p={{ k }}>{{ v }}{% endfor %}",
}
FUNCTION = {"name": "weigh", "parameters": {"properties": {"what": {"type": "string"}}}}
ASKED = {
    "messages": [{"role": "user", "content": "Hi", "tools": [{"type": "function", "function": FUNCTION}]}],
    "tool_choice": {"required": False, "parallel": True},
}


@pytest.fixture(scope="module")
def generator(tmp_path_factory):
    return Generator(load_model(str(save_tiny_generator(tmp_path_factory.mktemp("writer")))))


def followed(generator, text, **request):
    """What a caller would get if the model wrote `text`, which the grammar has to allow."""
    output, _ = generator.intake.open(2048, **request)
    assert output.constraint is None or output.constraint.is_ready(60)
    result = {"text": ""}
    for token in generator.tokenizer(text + "</s>")["input_ids"]:
        add_delta(result, output.add(token))
    return result


@given(SCHEMAS, st.integers(0, 999))
def test_answers_at_temperature_1_fit_random_schemas(generator, schema, seed):
    (result,) = generator.predict(["a"], schema=schema, temperature=1, seed=seed)
    assume(result["finish_reason"] != "length")
    jsonschema.validate(json.loads(result["text"]), schema, format_checker=jsonschema.FormatChecker())
    assert "\n" not in result["text"]


@pytest.mark.parametrize("form", CALLS)
def test_calls_are_read_in_the_templates_own_form_or_else_in_hermes(form, tmp_path):
    calls = f"{{{{ m.content }}}}{{% for c in m.tool_calls or [] %}}{CALLS[form]}{{% endfor %}}"
    folder = save_tiny_generator(tmp_path, template="{{ tools or '' }}" + TEMPLATE.replace(" {{ m.content }}", calls))
    model = load_model(str(folder))
    model.tokenizer.add_special_tokens({"extra_special_tokens": ["[CALL]", "[ARGS]"]})
    generator = Generator(model)
    arguments = [{"what": 'a "}" </tool_call>'}, {}]
    made = [{"type": "function", "function": {"name": "weigh", "arguments": each}} for each in arguments]
    chat = generator.intake.tool_places.fitted(
        [*ASKED["messages"], {"role": "assistant", "content": "", "tool_calls": made}]
    )
    assert (chat[0]["role"] == "system") == (form == "xml")
    result = followed(generator, "Well. " + generator.prompts.template.after_prompt(chat).removesuffix("</s>"), **ASKED)
    assert (result["text"], result["finish_reason"]) == ("Well.", "tool_calls")
    assert [(each["name"], json.loads(each["arguments"])) for each in result["tool_calls"]] == [
        ("weigh", each) for each in arguments
    ]


def test_a_model_that_thinks_may_do_so_before_its_record(generator):
    reasoner = load_model(generator.module.name_or_path)
    reasoner.update_manifest(generation=generator.settings.model_copy(update={"thinks": True}))
    result = followed(Generator(reasoner), '<think>\nHm {\n</think>\n\n{"a": 1}', input="Hi", schema={"type": "object"})
    assert (result["reasoning"], result["text"]) == ("Hm {", '{"a": 1}')


@given(st.lists(st.integers(0, 130)))
def test_the_parts_of_an_answer_do_not_depend_on_how_it_is_cut(cuts):
    call = f'{HERMES.lead}weigh{HERMES.middle}{{"what": "\\\\"}}{HERMES.tail}'
    text = f"<think>\nSo <b>\n</think>\n\nWait <tool \n{call}"
    parser = AnswerParser(AnswerShape(calls=Calls(HERMES, [FUNCTION], False, True)), ["what"], splits_reasoning=True)
    result, edges = {"text": ""}, sorted([0, *cuts, 999])
    for start, end in zip(edges, edges[1:], strict=False):  # noqa: RUF007
        add_delta(result, parser.feed(text[start:end]))
    add_delta(result, parser.flush())
    assert (result["reasoning"], result["text"]) == ("So <b>", "Wait <tool")
    assert [each["arguments"] for each in result["tool_calls"]] == ['{"what": "\\\\"}']


def test_a_grammar_that_is_slow_to_compile_holds_up_nobody_and_gets_400(generator, monkeypatch):
    released = threading.Event()
    monkeypatch.setattr(constraint, "LLMatcher", lambda *_, **__: released.wait(60))
    scheduler = generator.scheduler
    scheduler.requests = {
        "slow": generator.new_request(input="a", schema={"const": "slow"}),
        "plain": generator.new_request(input="b", max_tokens=1),
    }
    assert scheduler.step().keys() == {"plain"}
    while not (results := scheduler.step()):
        pass
    released.set()
    assert results["slow"][0]["error"]["code"] == 400


@pytest.mark.parametrize(
    "schema",
    [
        {"$ref": "#/$defs/0", "$defs": {str(at): {"items": {"$ref": f"#/$defs/{at + 1}"}} for at in range(1200)}},
        {"properties": {"a": {"pattern": "^((a{99})b{2}){99}$"}}},
        {"const": "a" * 2000},
        {"pattern": "a{999}b{999}"},
    ],
    ids=["references", "pattern", "constant", "counts"],
)
def test_what_would_crash_or_stall_the_grammar_library_is_refused_first(generator, schema):
    assert "too costly" in generator.predict(["a"], schema=schema)[0]["error"]["message"]


def test_forced_tokens_take_no_pass_of_their_own(generator, monkeypatch):
    passes, forward = [], generator.decoder.forward
    monkeypatch.setattr(generator.decoder, "forward", lambda *given: passes.append(1) or forward(*given))
    schema = {"const": "a long value that is known"}
    (quick,), count = generator.predict(["a"], schema=schema), len(passes)
    (scored,) = generator.predict(["a"], schema=schema, logprobs=0)
    assert json.loads(quick["text"]) == schema["const"] and count <= 2
    assert "".join(each["token"] for each in scored["logprobs"]).strip() == scored["text"] == quick["text"]
