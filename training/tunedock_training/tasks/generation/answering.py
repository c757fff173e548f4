"""Having a generator answer a file's rows, greedily and otherwise as it is served."""

import json
from collections.abc import Iterator, Sequence
from itertools import batched
from typing import Any, NamedTuple

import numpy as np

from tunedock_serving.predictors.generation import Generator
from tunedock_serving.protocol import Result
from tunedock_training.data.text_rows import TextRows
from tunedock_training.evidence.answers import split_thought
from tunedock_training.tasks.base import ROWS_AT_ONCE

# Writing costs far more than scoring a given answer, and a run does it for two models and the gate for each precision.
_SAMPLE_BYTES, _SAMPLE_ROWS = 2**15, (20, 256)
_SPARE_TOKENS = 32


class Answered(NamedTuple):
    line: int
    prompt: str
    expected: str
    written: str


def has_answers(rows: TextRows) -> bool:
    return "text" not in rows.columns


def spread_sample(rows: TextRows) -> TextRows:
    """Evenly over the file, and fewer the longer the answers are."""
    fewest, most = _SAMPLE_ROWS
    chosen = np.zeros(len(rows), np.bool_)
    chosen[np.linspace(0, len(rows) - 1, most).round().astype(int)] = True
    mean = np.mean([len(_exchange(record)[2].encode()) for record in rows.take(chosen).records()])
    chosen[:] = False
    chosen[
        np.linspace(0, len(rows) - 1, int(np.clip(_SAMPLE_BYTES // (mean + 1), fewest, most))).round().astype(int)
    ] = True
    return rows.take(chosen)


def answer_rows(generator: Generator, rows: TextRows) -> Iterator[Answered]:
    """An answer may be twice as long as the file's, and is then cut, so that a model that rambles costs little."""
    for part in batched(
        zip(rows.lines.tolist(), map(_exchange, rows.records()), strict=True), ROWS_AT_ONCE, strict=False
    ):
        requests = [
            request
            | {"temperature": 0, "splits_reasoning": True}
            | {"max_tokens": 2 * len(generator.prompts.text_ids(answer)) + _SPARE_TOKENS}
            for _, (request, _, answer) in part
        ]
        for (line, (_, prompt, answer)), result in zip(part, generator.generate(requests), strict=True):
            yield Answered(line, prompt, split_thought(answer)[1], _written(result))


def _exchange(record: dict[str, str]) -> tuple[dict[str, Any], str, str]:
    """The request, its last question, and its answer with any reasoning."""
    if "answer" in record:
        return {"input": record["prompt"]}, record["prompt"], record["answer"]
    *messages, last = json.loads(record["messages"])
    request: dict[str, Any] = {"messages": messages}
    if messages[0].get("tools"):
        request["tool_choice"] = {"required": False, "parallel": True}
    calls = [call["function"] for call in last.get("tool_calls", ())]
    thought = f"<think>{last['reasoning_content']}</think>" if "reasoning_content" in last else ""
    return request, messages[-1]["content"], thought + (_as_json(calls) if calls else last["content"])


def _written(result: Result) -> str:
    if "tool_calls" not in result:
        return str(result["text"])
    calls = (
        f'{{"name": {json.dumps(each["name"])}, "arguments": {each["arguments"]}}}' for each in result["tool_calls"]
    )
    return f"[{', '.join(calls)}]"


def _as_json(calls: Sequence[dict[str, Any]]) -> str:
    return json.dumps(calls, ensure_ascii=False)
