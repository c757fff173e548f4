"""A generator's rows as token ids, marked for which of them it should learn to write."""

import json
import sys
from collections.abc import Iterator

import numpy as np

from tunedock.errors import UserError
from tunedock_serving.predictors.generation import Generator
from tunedock_serving.protocol import RequestError
from tunedock_training.data.columns import list_lines
from tunedock_training.data.conversations import Messages
from tunedock_training.data.text_rows import TextRows
from tunedock_training.tokenization import Encoded, TokenIds

GIVEN = -2
"""A token that is read, and not learnt, is stored as `GIVEN - id`."""


def encode_rows(generator: Generator, rows: TextRows, limit: int) -> Encoded:
    """A long text becomes several examples. A long answer is cut, and then does not teach the model to stop."""
    counts: list[int] = []
    cut: list[int] = []
    dropped: list[int] = []

    def examples() -> Iterator[list[int]]:
        for line, record in zip(rows.lines.tolist(), rows.records(), strict=True):
            try:
                whole = _examples(generator, record, limit)
            except RequestError as error:
                raise UserError(f"{rows.path}, line {line}: {error} Correct the row, or remove it.") from None
            for ids in whole:
                learnt = sum(token >= 0 for token in ids[:limit])
                if len(ids) > limit:
                    (cut if learnt else dropped).append(line)
                if learnt:
                    counts.append(learnt)
                    yield ids[:limit]

    ids = np.fromiter((token for example in examples() for token in (*example, TokenIds.END)), np.int32)
    if not counts:
        raise UserError(f"No answer in {rows.path} starts within {limit} tokens. Raise training.max_length.")
    for lines, fate in ((cut, "are cut"), (dropped, "have no room for their answer and are left out")):
        if lines:
            print(f"{rows.path}: {len(lines)} rows over {limit} tokens {fate} ({list_lines(lines)})", file=sys.stderr)
    return Encoded([TokenIds(ids)], np.array(counts), np.array(counts))


def _examples(generator: Generator, record: dict[str, str], limit: int) -> list[list[int]]:
    end = generator.tokenizer.eos_token_id
    if "text" in record:
        ids = generator.text_ids(record["text"])
        ids += [end] * (ids[-1:] != [end])
        # Each window starts with the token that ended the one before, so that every token is learnt once.
        return [_given(ids[at : at + 1]) + ids[at + 1 : at + limit] for at in range(0, len(ids) - 1, limit - 1)]
    if "messages" in record:
        return _chat_examples(generator, json.loads(record["messages"]))
    if generator.settings.chat:
        turns = [{"role": "user", "content": record["prompt"]}, {"role": "assistant", "content": record["answer"]}]
        return _chat_examples(generator, turns)
    return [[*_given(generator.prompt_ids(record["prompt"])), *_bare_ids(generator, record["answer"]), end]]


def _chat_examples(generator: Generator, messages: Messages) -> list[list[int]]:
    """Each answer follows exactly the ids that serving would feed. If the template allows, they share one example."""
    examples: list[list[int]] = []
    so_far: list[int] = []
    for at, message in enumerate(messages):
        if at and message["role"] == "assistant":
            prompt, answer = generator.chat_ids(messages[:at]), _answer_ids(generator, messages[: at + 1])
            if not examples or prompt[: len(so_far)] != so_far:
                examples.append([])
            examples[-1] += _given(prompt[len(examples[-1]) :]) + answer
            so_far = prompt + answer
    return examples


def _answer_ids(generator: Generator, messages: Messages) -> list[int]:
    """The last message as the template writes it, ending with a token at which serving stops."""
    tokenizer = generator.tokenizer
    end = [tokenizer.eos_token_id]
    if not tokenizer.chat_template:
        return _bare_ids(generator, messages[-1]["content"]) + end
    before = tokenizer.apply_chat_template(messages[:-1], add_generation_prompt=True, tokenize=False)
    after = tokenizer.apply_chat_template(messages, tokenize=False)
    ids = _bare_ids(generator, after[len(before) :] if after.startswith(before) else messages[-1]["content"])
    stops = generator.end_ids
    last = max((at for at, token in enumerate(ids) if token in stops), default=None)
    return ids + end if last is None else ids[: last + 1]


def _bare_ids(generator: Generator, text: str) -> list[int]:
    return list(generator.tokenizer(text, add_special_tokens=False)["input_ids"])


def _given(ids: list[int]) -> list[int]:
    return [GIVEN - token for token in ids]
