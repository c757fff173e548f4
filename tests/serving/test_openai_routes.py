"""The OpenAI routes, through OpenAI's own client."""

import httpx
import openai
import psutil
import pytest

from tests.support.commands import wait_until
from tests.support.models import review_rows
from tests.support.other_tasks import CONTEXT
from tests.support.servers import started

KEY = "key-for-tests"
TEXTS = [text for text, _ in review_rows()[:6]]


@pytest.fixture(scope="module")
def releases(embedder_release, generator_release):
    return {"embedding": embedder_release, "generation": generator_release}


@pytest.fixture(scope="module")
def servers(releases):
    def serve(task):
        options = "--name=sentiment", "--workers=1", "--threads=1", "--batch-size=8"
        return started("serve", releases[task], *options, key=KEY, environment={"TUNEDOCK_API_KEYS": KEY})

    with serve("embedding") as first, serve("generation") as second:
        yield dict(zip(releases, (each.wait_ready(180) for each in (first, second)), strict=True))


def client_of(server, key=KEY):
    return openai.OpenAI(
        base_url=f"{server.url}/v1", api_key=key, max_retries=0, http_client=httpx.Client(trust_env=False)
    )


def test_embeddings_in_both_encodings_and_with_a_prompt(servers):
    server = servers["embedding"]
    assert [model.id for model in client_of(server).models.list()] == ["sentiment"]
    expected = [pytest.approx(server.predict(text).json()["result"], abs=1e-5) for text in TEXTS]
    create = client_of(server).embeddings.create
    for options in ({}, {"encoding_format": "float"}):
        response = create(model="any", input=TEXTS, **options)
        assert [each.embedding for each in response.data] == expected
        assert response.usage.prompt_tokens > 3 * len(TEXTS)
    prompted = create(model="any", input="good", extra_body={"prompt_name": "query"}).data[0].embedding
    assert prompted == pytest.approx(server.predict("Would not good").json()["result"], abs=1e-5)
    for mistake in ({"input": [[1, 2]]}, {"dimensions": 8}, {"extra_body": {"prompt_name": "none"}}):
        with pytest.raises(openai.BadRequestError):
            create(**{"model": "any", "input": "good"} | mistake)


@pytest.fixture
def chat(servers):
    create = client_of(servers["generation"]).chat.completions.create
    return lambda content="hello", **options: create(
        model="any", messages=[{"role": "user", "content": content}], **options
    )


def test_a_stream_is_the_whole_answer_in_pieces(chat, servers):
    whole = chat(max_tokens=20, temperature=0)
    (choice,) = whole.choices
    assert (choice.message.role, len(choice.message.content), choice.finish_reason) == ("assistant", 20, "length")
    assert (whole.usage.prompt_tokens, whole.usage.completion_tokens) == (len("user: hello|assistant:"), 20)

    *chunks, last = chat(max_completion_tokens=20, temperature=0, stream=True, stream_options={"include_usage": True})
    assert "".join(chunk.choices[0].delta.content for chunk in chunks) == choice.message.content
    assert (len(chunks), chunks[-1].choices[0].finish_reason, last.usage) == (20, "length", whole.usage)

    complete = client_of(servers["generation"]).completions.create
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
        return [choice.message.content for choice in chat(max_tokens=12, **options).choices]

    assert sample(seed=1, n=2) == sample(seed=1) + sample(seed=2)
    assert sample(seed=1) != sample(seed=2)
    assert sample(top_p=0.001, temperature=2) == sample(temperature=0)


@pytest.mark.parametrize("stream", [False, True])
def test_a_prompt_past_the_window_gets_400(chat, stream):
    with pytest.raises(openai.BadRequestError, match="context window"):
        chat("x" * CONTEXT, stream=stream)
    assert chat("x" * (CONTEXT - 20), max_tokens=99, temperature=0).usage.total_tokens == CONTEXT


@pytest.mark.parametrize("options", [{"temperature": 3}, {"tools": []}, {"frequency_penalty": 1}, {"max_tokens": 0}])
def test_what_cannot_be_honoured_is_refused_by_name(chat, options):
    with pytest.raises(openai.BadRequestError, match=next(iter(options))):
        chat(**options)


def test_half_a_surrogate_pair_is_refused(servers):
    assert servers["generation"].client.post("/v1/completions", content=b'{"prompt": "\\ud83d"}').status_code == 400


def test_a_short_request_passes_a_long_one_and_a_disconnect_frees_its_place(chat, servers):
    server = servers["generation"]
    before = server.metric("batch_size_count")
    long = [chat(max_tokens=2000, temperature=0, stream=True) for _ in range(7)]
    assert chat(max_tokens=3, temperature=0).usage.completion_tokens == 3
    assert server.metric("requests_in_flight") == 7
    for stream in long:
        stream.close()
    wait_until(lambda: server.metric("requests_in_flight") == 0)
    assert chat(max_tokens=3, n=8, temperature=0).usage.completion_tokens == 24
    assert server.metric("batch_size_count") - before < 2000


def test_a_stream_whose_worker_dies_ends_with_an_error(chat, servers):
    stream = chat(max_tokens=2000, temperature=0, stream=True)
    psutil.Process(servers["generation"].process.pid).children()[0].children()[0].kill()
    with pytest.raises(openai.APIError, match="Send the request again"):
        list(stream)
