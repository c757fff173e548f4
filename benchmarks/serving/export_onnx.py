"""Run by Infinity's Python: writes a model as ONNX, in float32 and in ONNX Runtime's dynamic int8."""

import shutil
import sys
from functools import partial
from pathlib import Path

import torch
from onnxruntime.quantization import quantize_dynamic
from optimum.exporters.onnx import main_export

# This version of Optimum was written for torch's older exporter.
torch.onnx.export = partial(torch.onnx.export, dynamo=False)
source, out, task = sys.argv[1], Path(sys.argv[2]), sys.argv[3]
main_export(source, out / "float32", task=task, library_name="transformers", do_validation=False)
shutil.copytree(out / "float32", out / "int8", ignore=shutil.ignore_patterns("*.onnx*"))
quantize_dynamic(out / "float32" / "model.onnx", out / "int8" / "model.onnx", per_channel=True)
