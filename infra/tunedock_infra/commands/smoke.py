"""`tunedock smoke`: whether a live stack serves what it should, to those it should."""

import contextlib
import re
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import requests

from tunedock.errors import UserError
from tunedock_infra.commands.stack import Stack, find_tool
from tunedock_infra.outputs import sample_body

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
                with _connect(name, outputs, Path(scratch)) as (origin, verify):
                    yield _check(name, origin, verify, outputs)
            except requests.RequestException as error:
                raise UserError(
                    f"{name} does not answer at {url} ({type(error).__name__}). Check that this machine's address is "
                    "among its source_ranges, and that its host name and certificate are right."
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
    options = ["--kubeconfig", as_file("kubeconfig")] if "kubeconfig" in outputs else outputs["kubectl_options"]
    command = [find_tool("kubectl"), *options, "--namespace", outputs["namespace"], "port-forward", f"service/{name}"]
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


def _check(name: str, origin: str, verify: str | bool, outputs: dict[str, Any]) -> str:
    digest, body = outputs["digests"][name], sample_body(outputs["models"][name]["task"])
    with requests.Session() as session:
        # A proxy from the environment must not see the key on its way to a forwarded port.
        session.trust_env = origin.startswith("https://")

        def send(method: str, path: str, status: int, what: str, **options: Any) -> requests.Response:
            response = session.request(method, origin + path, verify=verify, timeout=_SECONDS, **options)
            if response.status_code != status:
                raise UserError(
                    f"{name} answered {what} with {response.status_code}, not {status}: {response.text:.300}"
                )
            return response

        served = send("GET", "/readyz", 200, "/readyz").json()["digest"]
        if served != digest:
            raise UserError(
                f"{name} serves {served[:12]}, and the stack says {digest[:12]}. Run `pulumi up --refresh`."
            )
        path = f"/predictions/{name}"
        send("POST", path, 401, "a request with no key", json=body)
        started = time.perf_counter()
        answer = send(
            "POST", path, 200, "a request", json=body, headers={"Authorization": f"Bearer {outputs['api_key']}"}
        )
    milliseconds = (time.perf_counter() - started) * 1000
    return f"{name}: serves {digest[:12]}, needs its key, and answered in {milliseconds:.0f} ms: {answer.text:.100}"
