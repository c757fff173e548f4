"""The archive on TorchServe as its makers ship it: its own launcher, and the archive's copy of the code."""

import json
import os
import signal
import subprocess
import sysconfig
import venv
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest.mock import Mock

import httpx
import pytest

from tests.support.commands import edited_archive, predictions, wait_until
from tests.support.models import REVIEWS
from tests.support.servers import free_port
from tunedock_serving.handler import Handler
from tunedock_serving.torchserve import find_java, model_settings


@pytest.fixture(scope="module")
def stock(release, tmp_path_factory):
    folder = tmp_path_factory.mktemp("stock")
    # An interpreter that sees this environment's libraries, but not the editable install of tunedock.
    venv.create(folder / "env", symlinks=True)
    python = folder / "env" / "bin" / "python"
    next(folder.glob("env/lib/*/site-packages")).joinpath("libraries.pth").write_text(sysconfig.get_path("purelib"))
    assert subprocess.run([python, "-c", "import tunedock_serving"], cwd=folder, capture_output=True).returncode == 1

    url = f"http://127.0.0.1:{free_port()}"
    # A long delay makes sure of one batch.
    settings = json.dumps(model_settings(workers=1, batch_size=8, batch_delay_ms=5000))
    (folder / "sentiment.mar").write_bytes(edited_archive(release, {"settings.yaml": settings}))
    (folder / "config.properties").write_text(
        f"inference_address={url}\nmanagement_address=http://127.0.0.1:{free_port()}\nenable_metrics_api=false\n"
        f"grpc_inference_port={free_port()}\ngrpc_management_port={free_port()}\ndisable_system_metrics=true\n"
    )
    command = [python, "-m", "ts.model_server", "--start", "--foreground", "--ncs", "--disable-token-auth"]
    command += ["--ts-config", "config.properties", "--model-store", ".", "--models", "sentiment.mar"]
    java_home = Path(find_java()).parents[1]
    environment = os.environ | {"TMPDIR": str(folder), "TEMP": str(folder), "JAVA_HOME": str(java_home)}
    log = folder / "log"
    with (
        log.open("w") as output,
        subprocess.Popen(command, cwd=folder, env=environment, stdout=output, start_new_session=True) as process,
        httpx.Client(base_url=url, timeout=60, trust_env=False) as client,
    ):
        try:
            wait_until(lambda: "WORKER_MODEL_LOADED" in log.read_text())
            yield client, log
        finally:
            os.killpg(process.pid, signal.SIGKILL)


def test_a_batch_of_eight_gets_eight_answers_and_the_malformed_one_fails_alone(stock, run):
    client, log = stock
    rows = predictions(run, REVIEWS)[:8]
    bodies = [json.dumps({"text": row["text"]}) for row in rows[:6]]
    bodies += [json.dumps([row["text"] for row in rows[6:]]), '{"text": ']

    def send(body):
        return client.post("/predictions/sentiment", content=body, headers={"Content-Type": "application/json"})

    with ThreadPoolExecutor(8) as pool:
        *singles, listed, malformed = pool.map(send, bodies)
    answers = [response.json()["result"]["scores"]["positive"] for response in singles] + listed.json()
    assert answers == pytest.approx([row["score_positive"] for row in rows], abs=1e-4)
    assert malformed.status_code == 400 and "not JSON" in malformed.text
    assert log.read_text().count("Backend received inference") == 1


def test_a_text_that_breaks_the_model_fails_alone_and_stays_out_of_the_log(caplog):
    def predict(texts):
        if "secret" in texts:
            raise ValueError(texts)
        return [{"label": text} for text in texts]

    handler, context = Handler(), Mock()
    handler.predictor = Mock(predict=predict, manifest=Mock(task="classification", generation=None))
    replies = handler.handle([{"body": {"text": text}} for text in ("first", "secret", "last")], context)
    assert [json.loads(reply).get("result") for reply in replies] == [{"label": "first"}, None, {"label": "last"}]
    context.set_response_status.assert_called_once_with(500, "", 1)
    assert "ValueError" in caplog.text and "secret" not in caplog.text
