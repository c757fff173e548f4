"""One stack that serves a classifier, an embedder and a generator."""

import os
import subprocess

import httpx
import pytest

from tests.support.engine import Project
from tests.support.kubernetes import ready_pods, service_address

pytestmark = pytest.mark.cluster
NAMESPACE = "tunedock-test"


def test_each_answers_and_a_change_to_one_restarts_only_its_own_pods(
    tmp_path, release, second_release, embedder_release, generator_release
):
    stack, releases = Project(tmp_path), {"labels": release, "vectors": embedder_release, "writer": generator_release}
    target = {"context": "test", "image": os.environ["TUNEDOCK_TEST_IMAGE"], "store": "store"}

    def deploy():
        models = {name: {"release": str(file), "cpu": 0.1} for name, file in releases.items()}
        stack.configure(target="kubernetes", kubernetes=target, models=models)
        stack.up()
        return {name: ready_pods(NAMESPACE, name) for name in releases}

    try:
        before = deploy()
        with httpx.Client(headers={"Authorization": f"Bearer {stack.output('api_key')}"}, trust_env=False) as client:
            body, results = {"input": "good", "max_token_number": 5}, {}
            for name in releases:
                url = f"http://{service_address(NAMESPACE, name)}"
                results[name] = client.post(f"{url}/predictions/{name}", json=body).json()["result"]
                subprocess.run(["promtool", "check", "metrics"], input=client.get(f"{url}/metrics").content, check=True)
        assert (set(results["labels"]), len(results["vectors"]), len(results["writer"])) == (
            {"label", "confidence", "scores"},
            32,
            5,
        )

        releases["labels"] = second_release
        after = deploy()
        assert {name for name in releases if after[name] != before[name]} == {"labels"}
    finally:
        stack.stack.destroy()
