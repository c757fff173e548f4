"""Training's time and memory on a processor, with texts that are long or of many lengths."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.support.commands import tunedock, write_csv, write_recipe
from tests.support.models import save_tiny_model
from tunedock_serving.engine.grouping import within_tokens
from tunedock_training.fitting import trainer
from tunedock_training.tasks.classification.task import Classification

GROWTH_MIB = """
import random, psutil, torch
import tunedock_training
from tunedock_serving.engine.linears import float_linear

up, down = (float_linear(torch.zeros(*shape), None, torch.float32) for shape in ((512, 16), (16, 512)))
sizes = []
for rows in random.Random(0).sample(range(500, 4000), 700):
    saved = [hidden := up(torch.ones(rows, 16)), active := torch.nn.functional.gelu(hidden), down(active)]
    sizes.append(psutil.Process().memory_info().rss >> 20)
print(max(sizes) - max(sizes[:150]))
"""


@given(st.lists(st.integers(1, 600), min_size=1, max_size=40), st.integers(1, 2000))
def test_each_row_is_in_one_pass_and_no_pass_is_over_the_limit(lengths, most):
    lengths, rows = np.array(lengths), np.arange(len(lengths))
    passes = [rows[part] for part in within_tokens(lengths, most)]
    assert np.concatenate(passes).tolist() == rows.tolist()
    assert all(len(each) == 1 or 0 < lengths[each].sum() <= most for each in passes)
    assert len(passes) == 1 or lengths.sum() > most


@pytest.mark.skipif(torch.cuda.is_available(), reason="a GPU takes a micro-batch whole")
def test_passes_give_the_gradient_of_the_whole_batch(tmp_path, monkeypatch):
    base = save_tiny_model(tmp_path / "base", hidden_dropout_prob=0, attention_probs_dropout_prob=0)
    recipe, step, tokens = write_recipe(tmp_path, base, steps=10, precision="float32"), Classification.step, []

    def counting(task, model, module, rows, batch):
        tokens.extend([rows.lengths[batch].sum()] * module.training)
        return step(task, model, module, rows, batch)

    def train(most):
        tokens.clear()
        monkeypatch.setattr(trainer, "_CPU_PASS_TOKENS", most)
        tunedock("train", recipe, "--out", run := tmp_path / str(most))
        history = json.loads((run / "run.json").read_text())["history"]
        logged = next(entry for entry in history if "grad_norm" in entry)
        return max(tokens), (logged["loss"], logged["grad_norm"])

    monkeypatch.setattr(Classification, "step", counting)
    (most_whole, whole), (most_split, split) = train(10**6), train(40)
    assert most_split <= 40 < most_whole / 2
    assert split == pytest.approx(whole, rel=1e-3)


@pytest.mark.parametrize(("words", "steps"), [(10, 8 * 57), (200, 3 * 57)])
def test_only_short_texts_get_more_epochs(tmp_path, base_model, words, steps):
    rows = [(f"review {at}" + " good" * words, ("positive", "negative")[at % 2]) for at in range(1000)]
    recipe = write_recipe(tmp_path, base_model, {"train": write_csv(tmp_path / "train.csv", rows)})
    assert json.loads(tunedock("check", recipe, "--json"))["steps"] == steps


def test_kernels_for_new_shapes_do_not_pile_up():
    environment = {name: value for name, value in os.environ.items() if not name.endswith("CACHE_CAPACITY")}
    assert int(subprocess.check_output([sys.executable, "-c", GROWTH_MIB], env=environment, timeout=120)) < 350
