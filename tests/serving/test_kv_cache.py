"""A generator stays inside its memory, and one caller's long answers hold up nobody."""

import pytest

from tunedock.memory import MIB, kv_cache_room, server_mib
from tunedock.release import Release
from tunedock_serving.engine.kv_cache import BLOCK_TOKENS
from tunedock_serving.limits import Limits
from tunedock_training.runs.opening import open_predictor

# Keys and values, in two layers, for two heads of 8 float32 numbers.
TOKEN_BYTES = 2 * 2 * 2 * 8 * 4


@pytest.fixture
def generator(generator_release):
    with open_predictor(str(generator_release), precision="float32") as generator:
        yield generator


def held_tokens(scheduler):
    caches = (request.kv_cache for request in scheduler.requests.values())
    return sum(part.nbytes for cache in caches for layer in cache.layers.values() for part in layer) / TOKEN_BYTES


def test_a_pod_of_the_default_size_has_room_for_the_longest_request(generator_release):
    assert Release.read(generator_release).kv_cache_bytes == 2048 * TOKEN_BYTES
    weights, window = 5 * 10**9, 2**29
    limit = server_mib(weights, kv_cache_bytes=window) * MIB
    assert window < kv_cache_room(limit, weights) < limit - weights


@pytest.mark.parametrize("memory_mib", [3072, 4096])
def test_the_budget_follows_the_limit(generator, memory_mib):
    if generator.device.type == "cuda":
        pytest.skip("this is the processor's budget")
    generator.prepare_to_serve(Limits(memory_mib=memory_mib))
    assert generator.scheduler.cache_tokens * TOKEN_BYTES == (memory_mib - server_mib(1) + 128) * MIB


@pytest.mark.parametrize("sampling", [{}, {"temperature": 1, "seed": 3}])
def test_preempted_answers_come_out_the_same_and_the_budget_holds(generator, sampling):
    prompts = ["a" * 100, "Why? " * 20, "b" * 90]
    expected = generator.predict(prompts, max_tokens=60, **sampling)
    scheduler, step, held = generator.scheduler, generator.scheduler.step, []
    scheduler.cache_tokens = 3 * BLOCK_TOKENS

    def watched_step():
        results = step()
        held.append(held_tokens(scheduler))
        return results

    scheduler.step = watched_step
    assert generator.predict(prompts, max_tokens=60, **sampling) == expected
    assert max(held) == scheduler.cache_tokens and len(held) > 90


def test_answers_that_may_be_long_take_only_what_they_have_written(generator):
    scheduler = generator.scheduler
    scheduler.cache_tokens = 2048
    scheduler.requests = {at: generator.new_request(prompt="long", max_tokens=2000) for at in range(3)}
    scheduler.step()
    scheduler.requests["short"] = generator.new_request(prompt="short", max_tokens=1)
    assert scheduler.step()["short"][0]["finish_reason"] == "length"
    assert held_tokens(scheduler) == 3 * BLOCK_TOKENS


def test_with_no_room_a_newcomer_gets_429_and_what_could_never_fit_gets_400(generator):
    generator.prepare_to_serve(Limits(max_wait_seconds=0))
    generator.scheduler.cache_tokens = BLOCK_TOKENS
    first, second, third = generator.predict(["a" * 80, "b", "c" * 200], max_tokens=500)
    assert (first["finish_reason"], first["prompt_tokens"] + first["completion_tokens"]) == ("length", BLOCK_TOKENS)
    assert (second["error"]["code"], third["error"]["code"]) == (429, 400)
    assert "more memory" in third["error"]["message"]
