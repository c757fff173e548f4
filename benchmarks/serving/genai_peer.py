"""OpenVINO GenAI with 8-bit weights, in an environment of its own."""

import json
import os
import subprocess
import sys
from pathlib import Path

from benchmarks.serving.servers import HERE, QUIET, TOOLS

_PACKAGES = ("openvino-genai", "optimum-intel", "nncf")
# Its defaults; activations left in float; and prompt lookup.
_SETTINGS = [{}, {"DYNAMIC_QUANTIZATION_GROUP_SIZE": 0}, {"drafts": 4}]


def _program(name: str) -> Path:
    folder, uv = TOOLS / "genai", Path(sys.executable).with_name("uv")
    if not (folder / "bin" / "optimum-cli").exists():
        subprocess.run([uv, "venv", "--clear", "--python", sys.executable, folder], check=True)
        install = [uv, "pip", "install", "--python", folder / "bin" / "python", "--excludes", "-", *_PACKAGES]
        subprocess.run(install, input=b"openvino-telemetry", check=True)
    return folder / "bin" / name


def _environment() -> dict[str, str]:
    return {key: value for key, value in os.environ.items() if key != "PYTHONPATH"} | QUIET


def time_workloads(folder: Path, exported: Path, warm_up: list, workloads: dict) -> dict[str, dict]:
    if not (exported / "openvino_model.xml").exists():
        export = ["export", "openvino", "--task=text-generation-with-past", "--weight-format=int8", "-m", folder]
        subprocess.run([_program("optimum-cli"), *export, exported], env=_environment(), stdout=sys.stderr, check=True)
    job = {"settings": _SETTINGS, "threads": os.cpu_count(), "warm_up": warm_up, "workloads": workloads}
    command = [_program("python"), "-P", HERE / "genai_script.py", exported]
    return json.loads(subprocess.check_output(command, input=json.dumps(job).encode(), env=_environment()))
