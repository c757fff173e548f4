"""OpenAI's, LangChain's and Hugging Face's own clients, with their default settings."""

import httpx
import openai
import psutil
import pytest
import tiktoken
from huggingface_hub import InferenceClient
from langchain_openai import ChatOpenAI, OpenAIEmbeddings

from tests.support.models import review_rows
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


def test_embeddings_in_both_encodings_and_with_a_prompt(servers):
    server = servers["embedding"]
    assert [model.id for model in server.openai().models.list()] == ["sentiment"]
    expected = [pytest.approx(server.predict(text).json()["result"], abs=1e-5) for text in TEXTS]
    create = server.openai().embeddings.create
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
    create = servers["generation"].openai().chat.completions.create
    return lambda content="hello", **options: create(
        model="any", messages=[{"role": "user", "content": content}], **options
    )


def test_a_model_can_be_retrieved_by_its_name(servers):
    models = servers["generation"].openai().models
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
    with pytest.raises(ValueError, match="typical_p"):
        writer.text_generation(prompt, typical_p=0.5)


def test_a_stream_whose_worker_dies_ends_with_an_error(chat, servers):
    stream = chat(max_tokens=2000, temperature=0, stream=True)
    psutil.Process(servers["generation"].process.pid).children()[0].children()[0].kill()
    with pytest.raises(openai.APIError, match="Send the request again"):
        list(stream)
