"""What goes to vLLM's completions route, and what comes back."""

from collections.abc import Iterator
from typing import Any

from tunedock_serving.engine.output import Logprobs, Output
from tunedock_serving.engine.sampling_params import SamplingParams


def completion_body(output: Output, params: SamplingParams) -> dict[str, Any]:
    own = params.processors
    fewest = max(own.get("min_new_tokens", 0), own.get("min_length", 0) - len(output.prompt), 0)
    body = {
        "prompt": output.prompt,
        "max_tokens": output.max_tokens,
        "min_tokens": 0 if output.constraint else min(fewest, output.max_tokens),
        "stop_token_ids": sorted(output.end_ids),
        # It refuses a nucleus of 0, which holds only the likeliest token.
        "temperature": params.temperature if params.top_p else 0,
        "top_p": params.top_p or 1,
        "top_k": params.top_k,
        "seed": None if params.seed is None else params.seed % 2**63,
        "frequency_penalty": params.frequency_penalty,
        "presence_penalty": params.presence_penalty,
        "repetition_penalty": own.get("repetition_penalty", 1),
        "logit_bias": params.logit_bias or None,
        "logprobs": params.logprobs,
        "stream": True,
        "return_token_ids": True,
        "return_tokens_as_token_ids": True,
    }
    return body | ({"structured_outputs": {"grammar": output.constraint.grammar}} if output.constraint else {})


def tokens_of(choice: dict[str, Any], params: SamplingParams) -> Iterator[tuple[int, Logprobs | None]]:
    for at, token in enumerate(choice["token_ids"]):
        if params.logprobs is None:
            yield token, None
            continue
        # These include the chosen token, however unlikely.
        listed = [(int(name.rpartition(":")[2]), each) for name, each in choice["logprobs"]["top_logprobs"][at].items()]
        likeliest = sorted(listed, key=lambda pair: -pair[1])[: params.logprobs]
        yield token, Logprobs(choice["logprobs"]["token_logprobs"][at], likeliest)
