"""The quick paths of training give what the plain ones give."""

import json
from copy import deepcopy
from itertools import pairwise

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoModel, AutoModelForCausalLM

from tests.support.commands import refusal, tunedock, write_recipe
from tests.support.models import ARCHITECTURES, review_rows, save_tiny_model
from tests.support.other_tasks import save_tiny_generator
from tunedock.recipe import load_recipe
from tunedock_serving.engine.architectures import is_bert_style, layers_of
from tunedock_serving.engine.grouping import group_by_length
from tunedock_training.fitting import memory
from tunedock_training.fitting.batches import MicroBatches, shuffled_batches
from tunedock_training.fitting.frozen_layers import FrozenOutputs, disable_dropout
from tunedock_training.fitting.speed import drop, speed_up
from tunedock_training.fitting.unpadded import leave_out_padding
from tunedock_training.fitting.workbench import Workbench
from tunedock_training.models import precision
from tunedock_training.models.methods import frozen_layers, without_peft
from tunedock_training.models.tokenization import Encoded, TokenIds

BATCH = np.arange(0, 60, 5)


def prepared(folder, base, **training):
    return prepared_from(load_recipe(write_recipe(folder, base, **training)))


def prepared_from(recipe):
    bench = Workbench(recipe)
    tuned = bench.untrained(recipe.training)
    for name, weight in tuned.module.named_parameters():
        if "lora_B" in name:
            weight.data.normal_(std=0.05)
    return bench.task, tuned, bench.rows(tuned)[0], recipe.training


def gradient(task, tuned, model, rows, dtype=torch.float32):
    with torch.autocast("cpu", dtype, enabled=dtype != torch.float32):
        loss = task.step(tuned, model, rows, BATCH)[0]
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    return torch.cat([each.flatten() for each in torch.autograd.grad(loss, weights)])


@pytest.mark.skipif(torch.cuda.is_available(), reason="these are the processor's paths")
@pytest.mark.parametrize("head", ["cosine", "transformers"])
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_the_gradient_is_that_of_plain_peft(tmp_path, architecture, head):
    task, tuned, rows, training = prepared(
        tmp_path, save_tiny_model(tmp_path / "base", architecture), freeze_layers=1, head=head
    )
    expected = gradient(task, tuned, tuned.module, rows)
    for dtype, tolerance in ((torch.float32, 1e-4), (torch.bfloat16, 0.1)):
        fast = deepcopy(tuned.module)
        model, calls = without_peft(fast), []
        frozen = frozen_layers(model, training)
        next(each for each in frozen[0].modules() if "Norm" in type(each).__name__).register_forward_hook(
            lambda *_, calls=calls: calls.append(1)
        )
        if is_bert_style(model):
            leave_out_padding(model, len(frozen), cls_only=task.reads_first_token)
        task.spare_padding = 4
        FrozenOutputs().attach(model, frozen, dtype)
        speed_up(model, dtype, 64)
        first = gradient(task, tuned, fast, rows, dtype)
        calls.clear()
        for actual in (first, gradient(task, tuned, fast, rows, dtype)):
            assert (actual - expected).norm() < tolerance * expected.norm()
        assert not calls, "the frozen layer ran again"


@pytest.mark.parametrize("checkpointing", [False, True])
def test_an_embedder_without_padding_has_the_same_gradient(tmp_path, checkpointing):
    texts = [text for text, _ in review_rows()]
    pairs = tmp_path / "pairs.jsonl"
    pairs.write_text("".join(json.dumps({"text": a, "pair": b}) + "\n" for a, b in pairwise(texts)))
    recipe = write_recipe(tmp_path, save_tiny_model(tmp_path / "base", "roberta"))
    task, tuned, rows, _ = prepared_from(
        load_recipe(recipe, ["task=embedding", f"data.train={pairs}", "data.pair=pair"])
    )
    expected, model = gradient(task, tuned, tuned.module, rows), without_peft(tuned.module)
    leave_out_padding(model, 0, cls_only=False)
    task.spare_padding = 4
    if checkpointing:
        model.activation_checkpointing_enable()
        for layer in layers_of(model):
            layer.training = True
    assert (gradient(task, tuned, tuned.module, rows) - expected).norm() < 1e-4 * expected.norm()


def test_a_frozen_layer_that_reads_learning_weights_is_not_cached(tmp_path):
    base = save_tiny_model(tmp_path / "base", "deberta-v2", relative_attention=True, pos_att_type=["c2p"])
    task, tuned, rows, training = prepared(tmp_path, base, method="full", freeze_embeddings=True, freeze_layers=1)
    model = tuned.module
    expected = gradient(task, tuned, model, rows)
    FrozenOutputs().attach(model, frozen_layers(model, training), torch.float32)
    torch.testing.assert_close(gradient(task, tuned, model, rows), expected)


def test_frozen_layers_drop_nothing_and_open_ones_do(tmp_path):
    _, tuned, _, training = prepared(tmp_path, save_tiny_model(tmp_path / "base"), freeze_layers=1)
    model = without_peft(tuned.module)
    disable_dropout(model, frozen_layers(model, training))
    ids = torch.arange(4, 8, device=tuned.device)[None]
    tuned.module.train()(input_ids=ids, attention_mask=torch.ones_like(ids))
    dropping = [name for name, each in model.named_modules() if isinstance(each, torch.nn.Dropout) and each.training]
    assert {name.split(".output")[0].split(".attention")[0] for name in dropping} == {"encoder.layer.1"}


@pytest.mark.parametrize(
    ("architecture", "rates"),
    [
        ("bert", ["hidden_dropout_prob", "attention_probs_dropout_prob"]),
        ("distilbert", ["dropout", "attention_dropout"]),
    ],
)
@torch.no_grad()
def test_each_dropout_is_as_strong_without_padding(tmp_path, architecture, rates):
    torch.manual_seed(0)
    ids = torch.arange(4, 16).repeat(500, 1)
    for rate in rates:
        base = save_tiny_model(tmp_path / rate, architecture, **dict.fromkeys(rates, 0.0) | {rate: 0.1})
        plain, fast = (AutoModel.from_pretrained(base).train() for _ in range(2))
        leave_out_padding(fast, 0, cls_only=False)
        expected, actual = (
            float(model(ids, attention_mask=torch.ones_like(ids))[0].var(0).mean()) for model in (plain, fast)
        )
        assert actual == pytest.approx(expected, rel=0.05)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_dropout_drops_its_share_and_keeps_the_mean(dtype):
    torch.manual_seed(0)
    kept = drop(torch.ones(301, 333, dtype=dtype), 0.1).float()
    assert ((kept == 0).float().mean(), kept.mean()) == pytest.approx((0.1, 1), abs=0.005)


@given(st.lists(st.integers(1, 9), min_size=1, max_size=60), st.integers(1, 4), st.integers(1, 3), st.integers(1, 3))
def test_devices_share_each_row_once_an_epoch_in_equally_many_passes(lengths, size, accumulation, devices):
    ids = TokenIds(np.array([token for length in lengths for token in [5] * length + [TokenIds.END]]))
    rows = Encoded([ids], np.zeros(len(lengths)), np.array(lengths))
    shares = [MicroBatches(rows, size * accumulation, accumulation, 0, rank, devices) for rank in range(devices)]
    assert all(len(list(share)) == len(shares[0]) for share in shares)
    passes = [each for share in shares for each in share if each["weight"]]
    assert sorted(row for each in passes for row in each["rows"]) == list(range(len(rows)))
    steps = sum(each["weight"] * rows.counts[each["rows"]].sum() for each in passes) / devices
    assert steps == pytest.approx(len(shares[0]) / accumulation)


def test_a_batch_is_a_random_draw_whatever_the_lengths():
    lengths = np.arange(1600)
    batches = shuffled_batches(lengths, 16, seed=0, epoch=0)
    assert np.mean([lengths[batch].std() for batch in batches]) == pytest.approx(lengths.std(), rel=0.1)
    assert 1599 in batches[0]


@given(st.lists(st.integers(1, 500), min_size=1, max_size=40).map(np.array), st.integers(0, 300))
def test_each_further_part_of_a_batch_saves_more_than_it_costs(lengths, spare):
    parts = list(group_by_length(lengths, spare))
    assert sorted(np.concatenate(parts)) == list(range(len(lengths)))
    saved = lengths.max() * len(lengths) - sum(lengths[part].max() * len(part) for part in parts)
    assert saved >= (spare + 1) * (len(parts) - 1)
    assert all(np.ptp(lengths[part]) <= spare for part in parts)


@pytest.mark.parametrize(("offset", "expected"), [(0, "auto"), (3000, "float32")])
def test_a_model_that_rounding_would_spoil_trains_in_float32(tmp_path, monkeypatch, offset, expected):
    monkeypatch.setattr(precision, "has_kernels", lambda _: True)
    model = AutoModelForCausalLM.from_pretrained(base := save_tiny_generator(tmp_path / "base", "gpt_neox"))
    # The layer norm takes this away again, and in 16 bits all else has been rounded off by then.
    model.gpt_neox.layers[-1].mlp.dense_4h_to_h.bias.data += offset
    model.save_pretrained(base)
    recipe = load_recipe(write_recipe(tmp_path, base), ["task=generation"])
    assert Workbench(recipe).settle(recipe.training, 1).precision == expected


def trained(folder, base_model, name, **training):
    tunedock("train", write_recipe(folder, base_model, **training), "--out", folder / name)
    return json.loads((folder / name / "run.json").read_text())


def test_gradient_checkpointing_changes_no_loss(tmp_path):
    base = save_tiny_model(tmp_path / "base")
    plain, saving = (
        trained(tmp_path, base, f"run{on}", steps=20, freeze_layers=1, gradient_checkpointing=on)
        for on in (False, True)
    )
    assert saving["history"][0] == pytest.approx(plain["history"][0])
    assert saving["scores"] == plain["scores"]


def test_auto_takes_what_fits(tmp_path, base_model, monkeypatch):
    def chosen(free, key, **more):
        monkeypatch.setattr(memory, "free_bytes", lambda _: free)
        recipe = load_recipe(write_recipe(tmp_path, base_model, {"validation_fraction": 0.1}, **{key: "auto"}, **more))
        return getattr(Workbench(recipe).settle(recipe.training, 1), key)

    little = 500_000
    assert 1 <= chosen(little, "batch_size") < chosen(1000 * little, "batch_size") == 16
    assert chosen(little, "gradient_accumulation") == 16 // chosen(little, "batch_size")
    assert trained(tmp_path, base_model, "run", batch_size="auto", steps=2)["recipe"]["training"]["batch_size"] < 16
    monkeypatch.setattr(memory, "free_bytes", lambda _: 0)
    assert "Not even one" in refusal("train", tmp_path / "recipe.yaml", "--out", tmp_path / "other")


@pytest.mark.parametrize("allocate", [torch.empty, np.empty])
def test_running_out_of_main_memory_names_the_settings(tmp_path, base_model, monkeypatch, allocate):
    monkeypatch.setattr(torch.optim.AdamW, "step", lambda *_: allocate(2**58))
    message = refusal("train", write_recipe(tmp_path, base_model, steps=2), "--out", tmp_path / "run")
    assert "machine ran out of memory" in message and "training.gradient_accumulation" in message
