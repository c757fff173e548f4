"""OpenAI's, LangChain's and Hugging Face's own clients, with their default settings."""

import httpx
import openai
import psutil
import pytest
import tiktoken
from huggingface_hub import InferenceClient
from langchain_openai import ChatOpenAI, OpenAIEmbeddings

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


@pytest.mark.parametrize(
    "options",
    [
        {"temperature": 3},
        {"tools": [{"type": "function"}]},
        {"response_format": {"type": "json_object"}},
        {"frequency_penalty": 1},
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


def test_a_model_can_be_retrieved_by_its_name(servers):
    models = client_of(servers["generation"]).models
    assert models.retrieve("sentiment") == models.list().data[0]
    with pytest.raises(openai.NotFoundError, match="'sentiment'"):
        models.retrieve("other")


def test_langchain_is_told_what_to_change_and_then_works(servers, chat, monkeypatch):
    # OpenAI's own vocabulary would be downloaded.
    ranks = {bytes([byte]): byte for byte in range(256)}
    encoding = tiktoken.Encoding("bytes", pat_str=".", mergeable_ranks=ranks, special_tokens={})
    monkeypatch.setattr(tiktoken, "encoding_for_model", lambda _: encoding)

    def at(task):
        return {"base_url": f"{servers[task].url}/v1", "api_key": KEY, "http_client": httpx.Client(trust_env=False)}

    with pytest.raises(openai.BadRequestError, match="check_embedding_ctx_length=False"):
        OpenAIEmbeddings(**at("embedding")).embed_query("good")
    vector = OpenAIEmbeddings(**at("embedding"), check_embedding_ctx_length=False).embed_query("good")
    assert vector == pytest.approx(servers["embedding"].predict("good").json()["result"], abs=1e-5)
    answer = ChatOpenAI(**at("generation"), max_tokens=5, temperature=0).invoke("hello")
    assert answer.content == chat(max_tokens=5, temperature=0).choices[0].message.content


def test_hugging_faces_client_embeds_and_generates(servers, chat):
    embedder, writer = (InferenceClient(each.url, token=KEY) for each in servers.values())
    vectors = embedder.feature_extraction(TEXTS[:3])
    assert vectors[1] == pytest.approx(servers["embedding"].predict(TEXTS[1]).json()["result"], abs=1e-5)
    assert embedder.sentence_similarity(TEXTS[0], TEXTS[1:3]) == pytest.approx(vectors[1:] @ vectors[0], abs=1e-5)

    expected, prompt = chat(max_tokens=8, temperature=0).choices[0].message.content, "user: hello</s>assistant:"
    assert writer.text_generation(prompt).startswith(expected)
    assert "".join(writer.text_generation(prompt, max_new_tokens=8, stream=True)) == expected
    assert writer.text_generation(prompt, max_new_tokens=8, details=True).details.generated_tokens == 8
    reply = writer.chat_completion([{"role": "user", "content": "hello"}], max_tokens=8, temperature=0)
    assert reply.choices[0].message.content == expected
    with pytest.raises(ValueError, match="top_k"):
        writer.text_generation(prompt, top_k=3)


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
