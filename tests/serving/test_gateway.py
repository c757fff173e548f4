"""One real TorchServe behind the gateway, as its callers see it."""

import socket
from concurrent.futures import ThreadPoolExecutor

import httpx
import psutil
import pytest
from huggingface_hub import InferenceClient

from tests.support.commands import digest_of, predictions
from tests.support.models import REVIEWS
from tests.support.servers import started

KEY, OLD_KEY = "new-key-for-tests", "old-key-for-tests"
LIST_ROUTE = "/v1/models/sentiment:predict"


@pytest.fixture(scope="module")
def server(release):
    environment = {"TUNEDOCK_API_KEYS": f"{KEY}, {OLD_KEY}"}
    with started("serve", release, "--batch-size=8", "--batch-delay-ms=50", key=KEY, environment=environment) as server:
        yield server.wait_ready()


@pytest.fixture(scope="module")
def offline(run):
    return predictions(run, REVIEWS)


def test_one_text_gets_a_label_and_scores(server, offline, release):
    row = offline[0]
    response = server.predict(row["text"])
    scores = {label: pytest.approx(row[f"score_{label}"], abs=1e-4) for label in ("negative", "positive")}
    confidence = pytest.approx(row["confidence"], abs=1e-4)
    assert response.json() == {"result": {"label": row["prediction"], "confidence": confidence, "scores": scores}}
    assert response.headers["Tunedock-Digest"] == server.client.get("/readyz").json()["digest"] == digest_of(release)


def test_lists_get_the_positive_probability_in_order(server, offline):
    texts = [row["text"] for row in offline]
    expected = pytest.approx([row["score_positive"] for row in offline], abs=1e-4)
    assert server.client.post(LIST_ROUTE, json=texts).json() == expected
    assert server.client.post(LIST_ROUTE, json={"instances": texts}).json() == {"predictions": expected}
    full = server.client.post(LIST_ROUTE, json={"instances": texts, "full": True}).json()["predictions"]
    assert [result["label"] for result in full] == [row["prediction"] for row in offline]
    assert server.client.post(LIST_ROUTE, json=[]).json() == []


@pytest.mark.parametrize("path", ["", "/predictions/sentiment"])
def test_hugging_faces_client_gets_the_labels_best_first(server, offline, path):
    client, row = InferenceClient(server.url + path, token=KEY), offline[0]
    best, other = client.text_classification(row["text"])
    assert (best.label, other.score) == (row["prediction"], pytest.approx(row[f"score_{other.label}"], abs=1e-4))
    assert client.text_classification(row["text"], top_k=1) == [best]


def test_concurrent_callers_get_their_own_answers_and_a_bad_one_fails_alone(server, offline):
    with ThreadPoolExecutor(9) as pool:
        *good, bad = pool.map(server.predict, [*(row["text"] for row in offline[:8]), None])
    assert bad.status_code == 400
    answers = [response.json()["result"]["scores"]["positive"] for response in good]
    assert answers == pytest.approx([row["score_positive"] for row in offline[:8]], abs=1e-4)


@pytest.mark.parametrize("content_type", [None, "application/x-www-form-urlencoded", "text/plain", "Application/JSON"])
def test_the_content_type_does_not_matter(server, content_type):
    headers = {"Content-Type": content_type} if content_type else {}
    response = server.client.post("/predictions/sentiment", content='{"text": "a&b=c"}', headers=headers)
    assert response.json() == server.predict("a&b=c").json()


@pytest.mark.parametrize(
    ("body", "status", "message"),
    [
        pytest.param(b'{"text": ', 400, "not JSON", id="malformed"),
        pytest.param(b'{"txt": "good"}', 400, "no text", id="wrong key"),
        pytest.param(b'{"text": " "}', 400, "is empty", id="empty"),
        pytest.param(b'["good", 5]', 400, "Item 1 is not a string", id="number"),
        pytest.param(b'["\\ud83d"]', 400, "surrogate", id="surrogate"),
        pytest.param(b'["caf\xe9"]', 400, "not UTF-8", id="latin-1"),
        pytest.param(b"[" * 100_000, 400, "nested too deeply", id="deep"),
        pytest.param(b"[" + b'"a",' * 1000 + b'"a"]', 413, "limit is 1000", id="long list"),
        pytest.param(b" " * (4 * 2**20 + 1), 413, "4 MiB", id="huge"),
    ],
)
def test_a_bad_body_is_told_why(server, body, status, message):
    response = server.client.post(LIST_ROUTE, content=body)
    assert response.status_code == status and message in response.json()["error"]["message"]


def test_a_text_past_the_window_is_cut_and_the_reply_says_so(server):
    assert server.predict("good " * 100_000).json()["result"]["truncated"] is True
    assert server.client.post(LIST_ROUTE, json=["good", "good " * 99]).headers["Tunedock-Truncated"] == "1"


@pytest.mark.parametrize(
    ("header", "status"),
    [("", 401), ("Bearer", 401), ("Bearer wrong", 401), (KEY, 401), (f"Bearer {OLD_KEY}", 200), (f"bearer {KEY}", 200)],
)
def test_only_a_known_key_is_let_in(server, header, status):
    headers = {"Authorization": header}
    assert server.client.post(LIST_ROUTE, json=["good"], headers=headers).status_code == status
    assert server.client.get("/metrics", headers=headers).status_code == status


def test_the_health_routes_need_no_key(server):
    assert (server.status("/healthz"), server.status("/readyz")) == (200, 200)


def test_nothing_of_torchserve_is_reachable(server):
    assert [server.client.get(path).status_code for path in ("/models", "/models/model", "/ping")] == [404] * 3
    assert "'sentiment'" in server.predict("good", name="model").json()["error"]["message"]
    (java,) = psutil.Process(server.process.pid).children()
    listeners = [each.laddr for each in java.net_connections() if each.status == psutil.CONN_LISTEN]
    assert listeners and all(address.ip.endswith("127.0.0.1") for address in listeners)
    for address in listeners:
        try:
            status = httpx.get(f"http://127.0.0.1:{address.port}/models", trust_env=False).status_code
        except httpx.TransportError:
            continue  # One of its two gRPC ports.
        assert status == 400


def test_neither_keys_nor_texts_reach_the_log(server):
    server.predict("confidential")
    server.client.post(LIST_ROUTE, content='["confidential"')
    with socket.create_connection(("127.0.0.1", server.port)) as connection:
        connection.sendall(f"GET /metrics HTTP/1.1\r\nAuthorization: Bearer {KEY}\x01\r\n\r\n".encode())
        assert b" 400 " in connection.recv(1000)
    assert "confidential" not in server.log() and KEY not in server.log()
