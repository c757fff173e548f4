"""The fast encoder in each precision, and the gate that decides which of them ship."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager, nullcontext
from unittest.mock import Mock

import numpy as np
import pytest
import torch

from tests.support.commands import archive_of, package, predictions, refusal, write_csv
from tests.support.models import REVIEWS, review_rows, save_tiny_model
from tests.support.other_tasks import save_tiny_generator
from tunedock.errors import UserError
from tunedock.server_options import ServerOptions
from tunedock_serving.engine import linears, padded
from tunedock_serving.engine.building import calibrate, new_encoder
from tunedock_serving.engine.packed import Packed
from tunedock_serving.limits import Limits
from tunedock_serving.machine import Machine
from tunedock_serving.patches import onednn_int8_linear
from tunedock_serving.predictors import FastPath, choose_precisions
from tunedock_serving.predictors.classification import Classifier
from tunedock_training.runs.opening import load_model, open_predictor
from tunedock_training.tasks.base import reference_predictor

TEXTS = [text for text, _ in review_rows()]
MIXED = ["good", "<pad> good <pad> soup", " ".join(TEXTS[:40]), *TEXTS[:37]]
needs_int8 = pytest.mark.skipif(not linears.has_kernels(torch.int8), reason="int8 runs on x86 processors")


@pytest.fixture(scope="module")
def gated(run, tmp_path_factory):
    """A release whose gate had enough rows, none of them near the boundary."""
    folder = tmp_path_factory.mktemp("gated")
    clear = [row for row in predictions(run, REVIEWS) if abs(row["score_positive"] - 0.5) > 0.1]
    rows = [(row["text"], row["label"]) for row in clear] * (200 // len(clear) + 1)
    return package(run, folder, "--data", write_csv(folder / "rows.csv", rows))


@pytest.mark.parametrize(
    "architecture", ["bert", "distilbert", "roberta", "xlm-roberta", "mpnet", "electra", "modernbert"]
)
@pytest.mark.parametrize("pooling", ["cls", "mean"])
@torch.inference_mode()
def test_both_layouts_give_what_transformers_gives(architecture, pooling, tmp_path, monkeypatch):
    monkeypatch.setattr("tunedock_serving.engine.attention._QUERY_BLOCK", 16)
    window = {"local_attention": 8, "num_hidden_layers": 3} if architecture == "modernbert" else {}
    loaded = load_model(str(save_tiny_model(tmp_path, architecture, labels=["a", "b"], **window)))
    model, texts = loaded.module.cpu(), Classifier(loaded).tokenize(MIXED)["input_ids"]
    states = [model.base_model(torch.tensor([ids])).last_hidden_state[0] for ids in texts]
    expected = torch.stack([each[0] if pooling == "cls" else each.mean(0) for each in states])
    encoder = new_encoder(
        model, pooling, torch.float32, lambda _, *weights: linears.float_linear(*weights, torch.float32)
    )
    for layout in (Packed(encoder), padded.Padded(encoder, torch.device("cpu"))):
        torch.testing.assert_close(layout(texts), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("pooling", ["cls", "mean"])
def test_a_published_modernbert_is_pooled_as_its_config_says(pooling, tmp_path):
    model = load_model(str(save_tiny_model(tmp_path, "modernbert", labels=["a", "b"], classifier_pooling=pooling)))
    assert "int8" in Classifier.variants(model)
    fast = Classifier(model, FastPath("float32", str(model.device), tmp_path))
    np.testing.assert_allclose(fast.run(MIXED).values, Classifier(model).run(MIXED).values, atol=1e-4)


@pytest.mark.parametrize("kind", ["covered", "uncovered", "generator"])
def test_building_a_fast_predictor_leaves_the_model_as_it_was(kind, tmp_path):
    if kind == "generator":
        save_tiny_generator(tmp_path)
    else:
        save_tiny_model(tmp_path, "bert" if kind == "covered" else "deberta-v2", labels=["a", "b"])
    model = load_model(str(tmp_path))
    reference = reference_predictor(model)
    before = reference.run(TEXTS[:4]).values
    precision = [*reference.variants(model), "float32"][kind == "covered"]
    fast = type(reference)(model, FastPath(precision, str(model.device), tmp_path))
    np.testing.assert_allclose(fast.run(TEXTS[:4]).values, before, atol=0.1)
    np.testing.assert_array_equal(reference_predictor(model).run(TEXTS[:4]).values, before)
    assert not any("forward" in vars(module) for module in model.module.modules())


@needs_int8
def test_the_release_has_each_variants_scores_and_the_fastest_is_taken(gated):
    variants = json.loads(gated.read_text())["variants"]
    assert set(variants) == {"int8", "bfloat16", "float16"}
    assert all(each["passed"] and "of labels" in each["reason"] and each["scores"] for each in variants.values())
    with open_predictor(str(gated)) as predictor:
        assert predictor.precision == ("float16" if torch.cuda.is_available() else "int8")


@needs_int8
@pytest.mark.parametrize(("precision", "limit"), [("float32", 1e-4), ("int8", 1e-3), ("bfloat16", 0.05)])
@pytest.mark.parametrize("threads", [1, 5])
def test_batch_mates_move_an_answer_only_by_rounding(gated, precision, limit, threads, monkeypatch, request):
    if torch.cuda.is_available() and precision == "int8":
        pytest.skip("int8 runs on processors")
    monkeypatch.setattr("tunedock_serving.predictors.has_kernels", lambda _: True)
    request.addfinalizer(lambda before=torch.get_num_threads(): torch.set_num_threads(before))  # noqa: B008
    torch.set_num_threads(threads)
    with open_predictor(str(gated), precision=precision) as predictor:
        alone = np.concatenate([predictor.run([text]).values for text in MIXED[:12]])
        np.testing.assert_allclose(predictor.run(MIXED).values[:12], alone, atol=limit)


@pytest.mark.skipif(torch.cuda.is_available(), reason="this is the processor's path")
def test_threads_that_share_a_long_list_keep_its_order(run, request):
    request.addfinalizer(lambda before=torch.get_num_threads(): torch.set_num_threads(before))  # noqa: B008
    answers = []
    for threads in (1, 3):
        torch.set_num_threads(threads)
        with open_predictor(str(run)) as predictor:
            answers.append(predictor.run(MIXED * 20).values)
        assert torch.get_num_threads() == threads
    np.testing.assert_allclose(*answers, atol=1e-4)


SUMS = """
import torch
from tunedock_serving.engine.linears import SmoothQuantScales, Int8Linear
torch.manual_seed(0)
weight, rows = torch.randn(64, 256).sign(), torch.rand(24, 256).round()
layer = Int8Linear(weight, torch.zeros(64), SmoothQuantScales(torch.zeros(256), torch.ones(256)))
print(float((layer(rows) - rows @ weight.T).abs().max()))
"""


@needs_int8
def test_int8_does_not_saturate_on_a_processor_without_vnni():
    environment = os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2", "ATEN_CPU_CAPABILITY": "avx2"}
    assert float(subprocess.check_output([sys.executable, "-c", SUMS], env=environment)) < 1


@needs_int8
@pytest.mark.parametrize("rows", [1, 28, 300])
def test_both_int8_kernels_give_the_exact_sums(rows):
    weight, levels = (
        torch.randint(-64, 64, (48, 96), dtype=torch.int8),
        torch.randint(256, (rows, 96), dtype=torch.uint8),
    )
    for has_vnni in (False, True):
        sums = onednn_int8_linear(weight, torch.ones(48), 256, has_vnni=has_vnni)(levels)
        assert torch.equal(sums, levels.float() @ weight.float().T) and sums.is_contiguous()


def test_an_archive_runs_where_there_are_no_kernels_for_its_variants(gated, run, monkeypatch):
    expected = predictions(run, REVIEWS)
    monkeypatch.setattr(torch.cpu, "get_capabilities", dict)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert predictions(gated, REVIEWS) == [pytest.approx(row, abs=1e-4) for row in expected]


def test_a_variant_that_is_broken_on_this_machine_is_passed_over(gated, monkeypatch):
    monkeypatch.setattr(linears.Int8Linear, "__call__", lambda self, rows: rows[:, :1].expand(-1, 3))
    with open_predictor(str(gated)) as predictor:
        assert predictor.precision != "int8" and predictor.probe_gap() < 0.1


@needs_int8
def test_a_variant_that_changes_labels_is_left_out(run, gated, tmp_path, monkeypatch):
    exact = linears.Int8Linear.__call__
    monkeypatch.setattr(linears.Int8Linear, "__call__", lambda self, rows: exact(self, rows).roll(1, 0))
    release = package(run, tmp_path, "--data", gated.with_name("rows.csv"))
    assert not json.loads(release.read_text())["variants"]["int8"]["passed"]
    assert b"model/int8.safetensors" not in archive_of(release).read_bytes()


@needs_int8
def test_int8_ships_with_its_first_layers_in_16_bits_where_only_that_passes(run, gated, tmp_path, monkeypatch):
    def spoiling_the_first_layer(*arguments):
        scales = calibrate(*arguments)
        scales["0.narrow"] = scales["0.narrow"] + torch.tensor([[1e6], [0]])
        return scales

    monkeypatch.setattr("tunedock_serving.predictors.encoding.calibrate", spoiling_the_first_layer)
    release = package(run, tmp_path, "--data", gated.with_name("rows.csv"))
    variant = json.loads(release.read_text())["variants"]["int8"]
    assert variant["passed"] and "first 1 of 2 layers in bfloat16" in variant["reason"]
    assert [row["prediction"] for row in predictions(release, gated.with_name("rows.csv"))] == [
        row["prediction"] for row in predictions(run, gated.with_name("rows.csv"))
    ]


def test_with_too_few_rows_it_ships_float(release):
    assert all("too few" in each["reason"] for each in json.loads(release.read_text())["variants"].values())
    with open_predictor(str(release)) as predictor, pytest.raises(UserError, match="did not pass the gate"):
        assert predictor.precision == "float32"
        choose_precisions(predictor.manifest, "cpu", "int8")


def test_an_unknown_precision_is_refused(release):
    assert "'float32'" in refusal("serve", release, "--precision", "int4")


@pytest.mark.parametrize(
    ("machine", "options", "plan"),
    [
        (Machine(2, 2**34, False), {}, (2, 1)),
        (Machine(32, 2**36, False), {}, (4, 8)),
        (Machine(8, 2**31, False), {}, (1, 8)),
        (Machine(8, 2**36, True), {}, (1, 8)),
        (Machine(8, 2**36, False), {"workers": 2}, (2, 4)),
        (Machine(4, 2**36, False), {"threads": 4}, (1, 4)),
    ],
)
def test_workers_and_threads_fit_the_machine(machine, options, plan):
    assert machine.plan_workers(ServerOptions(**options), model_bytes=2**28) == plan


@pytest.mark.parametrize("fault", [None, "fails", "differs"])
def test_graphs_are_captured_before_any_request_and_dropped_if_they_are_broken(run, fault, monkeypatch):
    """Stands in for CUDA's graphs with ones that compute again, or do not."""
    latest, replays = [], []
    compute = padded.Padded._compute

    def noting(self, inputs):
        latest[:] = self, inputs, compute(self, inputs)
        return latest[2]

    @contextmanager
    def capturing(graph, pool):
        if fault == "fails":
            raise RuntimeError("operation not permitted when stream is capturing")
        yield
        layout, inputs, outputs = latest
        graph.replay = lambda: replays.append(fault or outputs.copy_(compute(layout, inputs)))

    monkeypatch.setattr(padded.Padded, "_compute", noting)
    monkeypatch.setattr(padded, "_GRAPH_TOKENS", 512)
    monkeypatch.setattr(
        "tunedock_serving.engine.building.Packed", lambda each: padded.Padded(each, torch.device("cpu"))
    )
    stand_ins = {"graph": capturing, "CUDAGraph": Mock, "graph_pool_handle": Mock, "device": nullcontext}
    for name, stand_in in stand_ins.items():
        monkeypatch.setattr(torch.cuda, name, stand_in)
    with open_predictor(str(run)) as predictor:
        expected = predictor.run(MIXED[:4]).values
        predictor.prepare_to_serve(Limits())
        monkeypatch.setattr(torch.cuda, "graph", None)
        replays.clear()
        np.testing.assert_allclose(predictor.run(MIXED[:4]).values, expected, atol=1e-5)
    assert bool(replays) == (fault is None)
