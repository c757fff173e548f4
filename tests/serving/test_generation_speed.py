"""int8 weights, the prefix cache and drafts make answers quicker, and the last two change none."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.support.other_tasks import GENERATORS, save_tiny_generator
from tunedock_serving.engine import scheduler
from tunedock_serving.engine.int8.linear import Int8Weights
from tunedock_serving.engine.int8.llama import LlamaDecoder
from tunedock_serving.engine.kv_cache import BLOCK_TOKENS, KVCache
from tunedock_serving.engine.linears import has_kernels
from tunedock_serving.predictors import FastPath
from tunedock_serving.predictors.generation import Generator
from tunedock_training.runs.opening import load_model

pytestmark = pytest.mark.skipif(not has_kernels(torch.int8), reason="int8 needs AVX2")

SHARED = "Answer briefly, and be kind. " * 6
PROMPTS = [SHARED + "a", SHARED + "Why?", "abcabcabc", SHARED + "a", SHARED[:50] + "Grüße"]
WIDE = {"head_dim": 16, "num_attention_heads": 10, "hidden_size": 80, "num_key_value_heads": 2}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return load_model(str(save_tiny_generator(tmp_path_factory.mktemp("writer"), head_dim=16)))


def in_precision(model, precision):
    return Generator(model, FastPath(precision, "cpu", None))


@given(st.integers(1, 9), st.integers(1, 40), st.sampled_from([3, 64, 20_000]), st.sampled_from([1, 1000]))
def test_an_int8_layer_is_near_the_float_one_with_outliers_too(rows, outputs, inputs, outlier):
    torch.manual_seed(rows)
    layer, states = torch.nn.Linear(inputs, outputs), torch.randn(rows, inputs)
    states[0, 0] *= outlier
    # The largest sum that there can be must not overflow.
    layer.weight.data[0], states[-1] = 1, 1
    bound = states.abs() @ layer.weight.abs().amax(1).expand(inputs, -1) / 127
    assert ((Int8Weights(layer)(states) - layer(states)).abs() <= bound + 1e-6).all()


def test_an_overflow_is_not_hidden():
    states = torch.tensor([[1, torch.nan], [1, torch.inf], [1, 2]])
    assert Int8Weights(torch.nn.Linear(2, 1))(states).isfinite()[:, 0].tolist() == [False, False, True]


@pytest.mark.parametrize("architecture", ["llama", "qwen2", "qwen3", "mistral", "gpt2", "bloom"])
def test_int8_follows_float32_on_its_own_decoder_or_on_transformers(architecture, tmp_path, monkeypatch):
    for name in ("llama", "qwen2", "qwen3"):
        monkeypatch.setitem(GENERATORS, name, GENERATORS["llama"] | WIDE)
    # Qwen's tokenizer adds a token.
    model = load_model(str(save_tiny_generator(tmp_path, architecture, vocab_size=260)))
    quick = in_precision(model, "int8")
    assert isinstance(quick.decoder, LlamaDecoder) == architecture.startswith(("llama", "qwen"))
    served = quick.run(PROMPTS).values
    np.testing.assert_allclose(served, quick.run_reference(PROMPTS).values, atol=3e-3)
    np.testing.assert_allclose(served, Generator(model).run(PROMPTS).values, atol=0.15)


def test_in_int8_a_tokens_logits_are_the_same_bits_whatever_shares_its_pass(model):
    decoder, ids = in_precision(model, "int8").decoder, list(range(40, 190))
    together = decoder.forward([(KVCache(), [7, 8, 9]), (KVCache(), ids)], [0, len(ids)])
    cache = KVCache()
    assert torch.equal(torch.cat([decoder.forward([(cache, [token])], [1]) for token in ids]), together)


@pytest.mark.parametrize("precision", ["float32", "int8"])
@pytest.mark.parametrize("sampling", [{}, {"temperature": 0.1, "seed": 1}])
def test_prefixes_and_drafts_save_work_and_change_no_answer(model, precision, sampling, monkeypatch):
    def run(groups):
        generator, passes = in_precision(model, precision), []
        forward = generator.decoder.forward
        generator.decoder.forward = lambda batch, kept: (
            passes.append(sum(len(ids) for _, ids in batch)) or forward(batch, kept)
        )
        # The bias makes it repeat itself, as an answer that copies does.
        options = sampling | {"max_tokens": 40, "logit_bias": dict.fromkeys([65, 66], 30)}
        return [each for group in groups for each in generator.predict(group, **options)], len(passes), sum(passes)

    in_turn, at_once = run([[each] for each in PROMPTS]), run([PROMPTS])
    monkeypatch.setattr(scheduler, "_CHEAP_TOKENS", 0)
    monkeypatch.setattr(scheduler, "_LEAST_SHARED_TOKENS", 9999)
    answers, passes, tokens = run([[each] for each in PROMPTS])
    assert in_turn[0] == at_once[0] == answers
    assert in_turn[1] < passes - 40 and at_once[2] < tokens - 1.8 * len(SHARED)


def test_the_prefix_cache_has_only_the_room_that_requests_leave(model):
    generator = in_precision(model, "float32")
    engine = generator.scheduler
    engine.cache_tokens = 3 * BLOCK_TOKENS
    generator.predict(["one", "two", "six"], max_tokens=2)
    assert engine.prefixes.tokens == 3 * BLOCK_TOKENS
    engine.requests = {"long": generator.new_request(prompt="x" * 200)}
    engine.step()
    assert engine.prefixes.tokens == BLOCK_TOKENS
