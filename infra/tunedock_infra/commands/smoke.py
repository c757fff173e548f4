"""`tunedock smoke`: whether a live stack serves what it should, to those it should."""

import contextlib
import re
import subprocess
import tempfile
import time
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import requests
from azure.core.exceptions import AzureError

from tunedock.errors import UserError
from tunedock_infra.clients.credentials import credential, explain
from tunedock_infra.commands.stack import Stack, kubectl_command
from tunedock_infra.workload.outputs import sample_body

_SECONDS = 120


def smoke_test(stack_name: str) -> Iterator[str]:
    """Yields a line for each model that passes, and raises at the first that does not."""
    stack = Stack(stack_name)
    if not stack.outputs["urls"]:
        raise UserError(f"The stack {stack_name} serves no models. Add one under `models`, and run `pulumi up`.")
    outputs = stack.secrets()
    with tempfile.TemporaryDirectory(prefix="tunedock-") as scratch:
        for name, url in outputs["urls"].items():
            try:
                if "endpoint_auth" in outputs:
                    yield _check(name, url, True, outputs)
                    continue
                with _connect(name, outputs, Path(scratch)) as (origin, verify):
                    yield _check(name, f"{origin}/predictions/{name}", verify, outputs)
            except requests.RequestException as error:
                raise UserError(
                    f"{name} does not answer at {url} ({type(error).__name__}). Check that this machine may "
                    "reach it (source_ranges), and that its host name and certificate are right."
                ) from None


@contextlib.contextmanager
def _connect(name: str, outputs: dict[str, Any], scratch: Path) -> Iterator[tuple[str, str | bool]]:
    """Gives the model's origin, and what to verify it with."""

    def as_file(output: str) -> str:
        (scratch / output).write_text(outputs[output])
        return str(scratch / output)

    if outputs["models"][name]["exposure"] == "public":
        origin = outputs["urls"][name].removesuffix(f"/predictions/{name}")
        yield origin, as_file("ca_certificate") if "ca_certificate" in outputs else True
        return
    command = [
        *kubectl_command(outputs, scratch),
        "--namespace",
        outputs["namespace"],
        "port-forward",
        f"service/{name}",
    ]
    with subprocess.Popen([*command, ":80"], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as forward:
        try:
            said = ""
            for line in forward.stdout or []:
                if address := re.match(r"Forwarding from (127\.0\.0\.1:\d+)", line):
                    yield f"http://{address[1]}", True
                    return
                said += line
            raise UserError(f"kubectl cannot reach {name}: {said.strip()}")
        finally:
            forward.terminate()


def _check(name: str, url: str, verify: str | bool, outputs: dict[str, Any]) -> str:
    digest, body = outputs["digests"][name], sample_body(outputs["models"][name]["task"])
    with requests.Session() as session:
        # A proxy from the environment must not see the key on its way to a forwarded port.
        session.trust_env = url.startswith("https://")

        def send(method: str, url: str, statuses: Collection[int], what: str, **options: Any) -> requests.Response:
            response = session.request(method, url, verify=verify, timeout=_SECONDS, **options)
            if response.status_code not in statuses:
                raise UserError(f"{name} answered {what} with {response.status_code}: {response.text:.300}")
            return response

        # A managed endpoint promises only its scoring route.
        if "endpoint_auth" not in outputs:
            readiness = send("GET", url.removesuffix(f"/predictions/{name}") + "/readyz", [200], "/readyz")
            _require_digest(name, readiness.json()["digest"], [digest])
        send("POST", url, [401, 403], "a request with no key, which it has to refuse,", json=body)
        headers = {"Authorization": f"Bearer {_key(name, outputs)}"}
        started = time.perf_counter()
        answer = send("POST", url, [200], "a request", json=body, headers=headers)
    milliseconds = (time.perf_counter() - started) * 1000
    served = answer.headers.get("Tunedock-Digest", "no digest")
    _require_digest(name, served, [digest, outputs["digests"].get(f"{name}--canary")])
    return f"{name}: serves {served[:12]}, needs its key, and answered in {milliseconds:.0f} ms: {answer.text:.100}"


def _require_digest(name: str, served: str, expected: list[str]) -> None:
    if served not in expected:
        raise UserError(
            f"{name} serves {served[:12]}, and the stack says {expected[0][:12]}. Run `pulumi up --refresh`."
        )


def _key(name: str, outputs: dict[str, Any]) -> str:
    if outputs.get("endpoint_auth") != "entra":
        return str(outputs["api_keys"][name] if "api_keys" in outputs else outputs["api_key"])
    try:
        return credential().get_token("https://ml.azure.com/.default").token
    except AzureError as error:
        raise UserError(explain(error)) from None
