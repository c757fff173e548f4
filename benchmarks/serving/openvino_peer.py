"""OpenVINO in this process, on a model's ONNX form."""

import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

from benchmarks.serving.servers import TOOLS

# Without their dependencies, one of which is a telemetry client. tunedock's environment has the rest.
_PACKAGES = ("openvino", "nncf", "pydot", "tabulate", "natsort")


def engines(onnx: Path, tokenize: Callable, calibration: list[str], threads: int) -> Iterator[tuple[str, Callable]]:
    """In its default precision for this processor, and in NNCF's int8. Each gives the first output for some texts."""
    folder = TOOLS / "openvino"
    if not folder.exists():
        install = [Path(sys.executable).with_name("uv"), "pip", "install", "--python", sys.executable, "--no-deps"]
        subprocess.run([*install, "--target", folder, *_PACKAGES], check=True)
    sys.path.append(str(folder))
    import nncf
    import openvino

    core = openvino.Core()
    model = core.read_model(onnx)
    names = [each.any_name for each in model.inputs]

    def inputs(texts: list[str]) -> dict:
        encoded = tokenize(texts, padding=True, return_tensors="np", return_token_type_ids=True)
        return {name: encoded[name] for name in names}

    samples = nncf.Dataset([inputs([text]) for text in calibration])
    quantized = nncf.quantize(model, samples, model_type=nncf.ModelType.TRANSFORMER, subset_size=len(calibration))
    for name, each in (("default", model), ("int8", quantized)):
        compiled = core.compile_model(each, "CPU", {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_NUM_THREADS": threads})
        yield f"OpenVINO {name}", lambda texts, compiled=compiled: compiled(inputs(texts))[0]
