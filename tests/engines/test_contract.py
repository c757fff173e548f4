"""What a caller sees of a generator, which is the same on every engine."""

import json
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated, Literal

import httpx
import jsonschema
import openai
import psutil
import pytest
import torch
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st
from langchain_openai import ChatOpenAI
from pydantic import BaseModel, Field

from tests.support.commands import wait_until
from tests.support.other_tasks import CONTEXT
from tests.support.schemas import COSTLY, SCHEMAS
from tests.support.servers import is_running
from tunedock_training.runs.opening import load_model, open_predictor

PLACES, QUEUE = 8, 8


def test_readiness_names_the_engine_and_answers_are_the_trained_models(server, engine, adapter_run):
    facts = server.client.get("/readyz").json()
    assert (facts["engine"], facts["precision"]) == (engine, "float32")
    assert f'engine="{engine}"' in server.client.get("/metrics").text
    prompts = ["a", "The parcel arrived." * 15, "Grüße aus Köln"]
    with open_predictor(str(adapter_run)) as trained:
        expected = [result["text"] for result in trained.predict(prompts, max_tokens=12)]
    body = {"instances": prompts, "max_token_number": 12}
    assert server.client.post("/predictions/writer", json=body).json() == {"predictions": expected}


def test_nothing_answers_without_the_key_or_beyond_loopback(server):
    with pytest.raises(openai.AuthenticationError):
        server.openai("wrong").completions.create(model="any", prompt="a")
    assert [server.client.post(path).status_code for path in ("/tokenize", "/invocations")] == [404, 404]
    children = psutil.Process(server.process.pid).children(recursive=True)
    assert all("TUNEDOCK_API_KEYS" not in child.environ() for child in children)
    addresses = {each.laddr.ip.removeprefix("::ffff:") for child in children for each in child.net_connections()}
    assert addresses <= {"127.0.0.1"}


def test_a_stream_is_the_whole_answer_in_pieces(chat, server):
    whole = chat(max_tokens=20, temperature=0)
    (choice,) = whole.choices
    assert (choice.message.role, len(choice.message.content), choice.finish_reason) == ("assistant", 20, "length")
    assert (whole.usage.prompt_tokens, whole.usage.completion_tokens) == (len("user: hello|assistant:"), 20)

    *chunks, last = chat(max_completion_tokens=20, temperature=0, stream=True, stream_options={"include_usage": True})
    assert "".join(chunk.choices[0].delta.content for chunk in chunks) == choice.message.content
    assert (len(chunks), chunks[-1].choices[0].finish_reason, last.usage) == (20, "length", whole.usage)

    complete = server.openai().completions.create
    plain = complete(model="any", prompt=["user: hello</s>assistant:", "other"], temperature=0)
    assert plain.choices[0].text == choice.message.content[:16] != plain.choices[1].text


def test_a_stop_string_ends_the_answer_and_is_never_sent(chat):
    text = chat(max_tokens=40, temperature=0).choices[0].message.content
    stop = text[20:24]
    chunks = list(chat(max_tokens=40, temperature=0, stop=["0", stop], stream=True))
    assert "".join(chunk.choices[0].delta.content for chunk in chunks) == text[: text.index(stop)]
    assert chunks[-1].choices[0].finish_reason == "stop"


def test_sampling_follows_the_seed_and_the_nucleus(chat):
    def sample(**options):
        return [choice.message.content for choice in chat(max_tokens=12, **{"temperature": 1} | options).choices]

    assert sample(seed=1, n=2) == sample(seed=1) + sample(seed=2)
    assert sample(seed=1) != sample(seed=2)
    assert sample(top_p=0.001, temperature=2) == sample(temperature=0)


@pytest.mark.parametrize("stream", [False, True])
def test_a_prompt_past_the_window_gets_400(chat, stream):
    with pytest.raises(openai.BadRequestError, match="context window"):
        chat("x" * CONTEXT, stream=stream)
    assert chat("x" * (CONTEXT - 20), max_tokens=99, temperature=0).usage.total_tokens == CONTEXT


@pytest.mark.parametrize(
    "options",
    [
        {"temperature": 3},
        {"tools": [{"type": "function"}]},
        {"tool_choice": "required"},
        {"response_format": {"type": "json_schema"}},
        {"top_logprobs": 2},
        {"logit_bias": {"999": 1}},
        {"frequency_penalty": 3},
        {"max_tokens": 0},
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(chat, options):
    with pytest.raises(openai.BadRequestError, match=next(iter(options))):
        chat(**options)


def test_fields_that_change_nothing_are_accepted(chat):
    harmless = {"response_format": {"type": "text"}, "tools": [], "tool_choice": "none", "parallel_tool_calls": False}
    harmless |= {"service_tier": "auto", "safety_identifier": "someone", "prompt_cache_key": "a"}
    assert chat(max_tokens=5, temperature=0, **harmless).choices == chat(max_tokens=5, temperature=0).choices


def test_half_a_surrogate_pair_is_refused(server):
    assert server.client.post("/v1/completions", content=b'{"prompt": "\\ud83d"}').status_code == 400


def test_a_short_request_passes_a_long_one_and_a_disconnect_frees_its_place(chat, server):
    before = server.metric("batch_size_count")
    long = [chat(max_tokens=2000, temperature=0, stream=True) for _ in range(7)]
    assert chat(max_tokens=3, temperature=0).usage.completion_tokens == 3
    assert server.metric("requests_in_flight") == 7
    for stream in long:
        stream.close()
    wait_until(lambda: server.metric("requests_in_flight") == 0)
    assert chat(max_tokens=3, n=8, temperature=0).usage.completion_tokens == 24
    assert server.metric("batch_size_count") - before < 2000


class Order(BaseModel):
    size: Literal["small", "large"]
    count: Annotated[int, Field(ge=1, le=9)]
    gift: bool | None


WEIGH = {"type": "function", "function": {"name": "weigh", "parameters": Order.model_json_schema()}}
WAIT = {"type": "function", "function": {"name": "wait"}}
HELLO = [{"role": "user", "content": "hello"}]


def test_a_pydantic_model_is_parsed_by_openais_client_and_by_langchain(server):
    parsed = server.openai().chat.completions.parse(model="any", messages=HELLO, response_format=Order, temperature=1)
    assert isinstance(parsed.choices[0].message.parsed, Order) and parsed.usage.completion_tokens < 50
    plain = httpx.Client(trust_env=False)
    model = ChatOpenAI(base_url=f"{server.url}/v1", api_key=server.openai().api_key, http_client=plain)
    for method in ("json_schema", "function_calling"):
        assert isinstance(model.with_structured_output(Order, method=method).invoke("hello"), Order)


def test_a_json_object_streams_and_no_stop_string_cuts_it(chat):
    closing = {str(token): 100 for token in (2, 93)}  # The quote and the brace.
    chunks = list(chat(response_format={"type": "json_object"}, logit_bias=closing, stop="}", stream=True))
    assert isinstance(json.loads("".join(chunk.choices[0].delta.content for chunk in chunks)), dict)
    assert chunks[-1].choices[0].finish_reason == "stop"


@settings(max_examples=12, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(SCHEMAS, st.integers(0, 99))
def test_an_answer_that_stops_fits_its_schema(chat, schema, seed):
    wanted = {"type": "json_schema", "json_schema": {"name": "any", "schema": schema}}
    (choice,) = chat(response_format=wanted, temperature=1, seed=seed).choices
    assume(choice.finish_reason == "stop")
    jsonschema.validate(json.loads(choice.message.content), schema)


@pytest.mark.parametrize("schema", [{"not": {"type": "string"}}, {"$ref": "http://127.0.0.1:9/a"}, COSTLY])
def test_a_schema_that_cannot_be_enforced_gets_400(chat, schema):
    with pytest.raises(openai.BadRequestError, match="unsupported or too costly"):
        chat(response_format={"type": "json_schema", "json_schema": {"name": "any", "schema": schema}})


def test_every_tool_choice_whole_and_streamed_and_the_result_goes_back(chat, server):
    asked = {"tools": [WEIGH, WAIT], "max_tokens": 150}
    (named,) = chat(**asked, tool_choice={"type": "function", "function": {"name": "weigh"}}).choices
    (call,) = named.message.tool_calls
    assert (named.finish_reason, named.message.content, call.function.name) == ("tool_calls", None, "weigh")
    Order.model_validate_json(call.function.arguments)

    required = asked | {"tool_choice": "required", "parallel_tool_calls": False}
    (whole,) = chat(**required).choices[0].message.tool_calls
    with server.openai().chat.completions.stream(model="any", messages=HELLO, **required) as stream:
        (streamed,) = stream.get_final_completion().choices[0].message.tool_calls
    assert (streamed.function.name, streamed.function.arguments) == (whole.function.name, whole.function.arguments)

    history = [*HELLO, named.message, {"role": "tool", "tool_call_id": call.id, "content": "3 kg"}]
    for choice in ("auto", "none"):
        message = chat(messages=history, tools=[WEIGH], tool_choice=choice, max_tokens=4).choices[0].message
        assert (len(message.content), message.tool_calls) == (4, None)


def test_logprobs_are_the_models_own(chat, server, adapter_run):
    entries = chat(max_tokens=3, logprobs=True, top_logprobs=2).choices[0].logprobs.content
    trained = load_model(str(adapter_run))
    ids = trained.tokenizer("user: hello</s>assistant:" + "".join(each.token for each in entries))["input_ids"]
    expected = trained.module(torch.tensor([ids])).logits[0, -4:-1].log_softmax(1).topk(2).values.flatten()
    found = [top.logprob for each in entries for top in each.top_logprobs]
    assert found == pytest.approx(expected.tolist(), abs=1e-3)
    assert all(
        each.logprob == each.top_logprobs[0].logprob and bytes(each.bytes).decode() == each.token for each in entries
    )
    chunks = chat(max_tokens=3, logprobs=True, stream=True)
    assert [each.token for chunk in chunks for each in chunk.choices[0].logprobs.content] == [e.token for e in entries]
    old = server.openai().completions.create(model="any", prompt="a", max_tokens=3, logprobs=1).choices[0]
    assert ("".join(old.logprobs.tokens), old.logprobs.text_offset) == (old.text, [0, 1, 2])


def test_bias_penalties_and_top_k_steer_and_a_model_trained_on_answers_is_greedy(chat):
    def text(**options):
        return chat(max_tokens=30, **options).choices[0].message.content

    greedy = text(temperature=0)
    assert text() == greedy == text(temperature=2, extra_body={"top_k": 1}) != text(temperature=2, seed=0)
    assert text(logit_bias={"65": 100}) == "a" * 30
    for options in ({"frequency_penalty": 2}, {"presence_penalty": 2}, {"extra_body": {"repetition_penalty": 3}}):
        assert len(set(text(**options))) > len(set(greedy))


def test_past_the_queue_a_caller_gets_429_and_it_is_counted(chat, server):
    long = [chat(max_tokens=2000, temperature=0, stream=True) for _ in range(PLACES)]
    with ThreadPoolExecutor(QUEUE) as pool:
        queued = [pool.submit(chat, max_tokens=1) for _ in range(QUEUE)]
        wait_until(lambda: server.metric("queue_depth") == QUEUE)
        with pytest.raises(openai.RateLimitError) as refused:
            chat(max_tokens=1)
        for stream in long:
            stream.close()
        assert [each.result().usage.completion_tokens for each in queued] == [1] * QUEUE
    assert refused.value.response.headers["Retry-After"] == "1"
    assert server.metric('requests_total{code="429"}') == 1


def test_sigterm_lets_a_stream_finish_and_leaves_no_process(chat, server):
    """It has to come last."""
    children = psutil.Process(server.process.pid).children(recursive=True)
    stream = chat(max_tokens=200, temperature=0, stream=True, stream_options={"include_usage": True})
    server.process.terminate()
    assert list(stream)[-1].usage.completion_tokens == 200
    assert server.process.wait(60) == 0
    wait_until(lambda: not any(map(is_running, children)))
