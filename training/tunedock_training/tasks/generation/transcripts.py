"""A generator's rows as token ids, marked for which of them it should learn to write."""

import json
import re
import sys
from collections.abc import Iterator

import numpy as np

from tunedock.errors import UserError
from tunedock.tasks import get_task
from tunedock_serving.engine.detokenizer import DECODED_CONTEXT
from tunedock_serving.predictors.chat import QUESTION
from tunedock_serving.predictors.generation import Generator
from tunedock_serving.protocol import RequestError
from tunedock_serving.structured.tool_calls import calls_text
from tunedock_training.data.columns import list_lines
from tunedock_training.data.conversations import Messages
from tunedock_training.data.text_rows import TextRows
from tunedock_training.models.tokenization import Encoded, TokenIds
from tunedock_training.tasks.generation import chats

GIVEN = -2
"""A token that is read, and not learnt, is stored as `GIVEN - id`."""
# SentencePiece marks a space before the first word of whatever it is given, so a text is also tried after these.
_ANCHORS = ("", "\n", ".", "0")


def encode_rows(generator: Generator, rows: TextRows, limit: int | None = None) -> Encoded:
    """A long text becomes several examples. A long answer is cut, and then does not teach the model to stop.

    An example's target is the number of its row.
    """
    limit = limit or min(generator.manifest.max_length, get_task(generator.manifest.task).max_length)
    records = rows.records()
    if (schema := generator.settings.answer_schema) is not None:
        from tunedock_training.tasks.generation.answer_schema import AnswerSchema

        records = map(AnswerSchema(schema).rewritten, records)
    counts: list[int] = []
    owners: list[int] = []
    cut: list[int] = []
    dropped: list[int] = []
    misspelt: list[int] = []
    transcriber = _Transcriber(generator)

    def examples() -> Iterator[list[int]]:
        for at, (line, record) in enumerate(zip(rows.lines.tolist(), records, strict=True)):
            try:
                transcriber.exact = True
                whole = transcriber.examples(record, limit)
            except RequestError as error:
                raise UserError(f"{rows.path}, line {line}: {error} Correct the row, or remove it.") from None
            if not transcriber.exact:
                misspelt.append(line)
            for ids in whole:
                learnt = sum(token >= 0 for token in ids[:limit])
                if len(ids) > limit:
                    (cut if learnt else dropped).append(line)
                if learnt:
                    counts.append(learnt)
                    owners.append(at)
                    yield ids[:limit]

    ids = np.fromiter((token for example in examples() for token in (*example, TokenIds.END)), np.int32)
    if not counts:
        raise UserError(f"No answer in {rows.path} starts within {limit} tokens. Raise training.max_length.")
    for lines, fate in ((cut, "are cut"), (dropped, "have no room for their answer and are left out")):
        if lines:
            print(f"{rows.path}: {len(lines)} rows over {limit} tokens {fate} ({list_lines(lines)})", file=sys.stderr)
    if misspelt:
        print(
            f"{rows.path}: the tokenizer cannot spell {len(misspelt)} answers exactly, so they are learnt as it writes "
            f"them ({list_lines(misspelt)})",
            file=sys.stderr,
        )
    return Encoded([TokenIds(ids)], np.array(owners), np.array(counts))


class _Transcriber:
    """Each answer follows exactly the ids that serving would feed, and decodes to exactly the row's answer."""

    def __init__(self, generator: Generator) -> None:
        self._generator, self._tokenizer = generator, generator.tokenizer
        self._end = self._tokenizer.eos_token_id
        self.exact = True
        """Cleared when the tokenizer cannot spell an answer."""
        specials = [token.content for token in self._tokenizer.added_tokens_decoder.values() if token.special]
        cuts = [f"(?<={re.escape(each[0])})(?={re.escape(each[1:])})" for each in specials if each[1:]]
        self._specials, self._inside_specials = specials, re.compile("|".join(cuts) or "$^")
        if self._tokenizer.chat_template:
            self._template = generator.prompts.template
            self._tool_places = generator.intake.tool_places
            lead, tail = chats.around_answer(self._template)
            start = generator.settings.answer_start
            # A model that was not trained here writes what the template puts before an answer itself.
            self._lead = lead if start is None else start[len(start.rstrip(" ")) :]
            self._opens_thought = chats.opens_thought(self._template.prompt([QUESTION]) + (start or ""))
            # A base model may have a template whose end of turn it has never written, and at which it would not stop.
            self._turn_end = next((each for each in self._bare(tail) if each in generator.intake.end_ids), self._end)

    def examples(self, record: dict[str, str], limit: int) -> list[list[int]]:
        generator = self._generator
        if "text" in record:
            ids = generator.prompts.text_ids(record["text"])
            ids += [self._end] * (ids[-1:] != [self._end])
            # Each window starts with the token that ended the one before, so that every token is learnt once.
            return [_given(ids[at : at + 1]) + ids[at + 1 : at + limit] for at in range(0, len(ids) - 1, limit - 1)]
        if "messages" in record:
            return self._chat(json.loads(record["messages"]))
        if generator.settings.chat:
            return self._chat(
                [{"role": "user", "content": record["prompt"]}, {"role": "assistant", "content": record["answer"]}]
            )
        prompt = generator.prompts.prompt_ids(record["prompt"])
        return [[*_given(prompt), *self._spelt(prompt, record["answer"]), self._end]]

    def _chat(self, messages: Messages) -> list[list[int]]:
        """If the template allows, the answers share one example."""
        if self._tokenizer.chat_template:
            messages = self._tool_places.fitted(messages)
        examples: list[list[int]] = []
        so_far: list[int] = []
        for at, message in enumerate(messages):
            if at and message["role"] == "assistant" and "weight" not in message:
                prompt = self._generator.prompts.chat_ids(messages[:at])
                answer = self._answer(prompt, messages[: at + 1])
                if not examples or prompt[: len(so_far)] != so_far:
                    examples.append([])
                examples[-1] += _given(prompt[len(examples[-1]) :]) + answer
                so_far = prompt + answer
        return examples

    def _answer(self, prompt: list[int], messages: Messages) -> list[int]:
        """The last message, ending with a token at which serving stops."""
        message = messages[-1]
        text = chats.answer_text(message | {"content": calls_text(message)})
        if not self._tokenizer.chat_template:
            return [*self._spelt(prompt, text), self._end]
        if "tool_calls" in message and (ids := self._native_calls(messages)):
            return ids
        if self._opens_thought:
            text = re.sub(r"^<think>\n?", "", text)
        marks = self._bare(self._lead.rstrip(" "))
        spaces = self._lead[len(self._lead.rstrip(" ")) :]
        return [*marks, *self._spelt(prompt + marks, spaces + text), self._turn_end]

    def _native_calls(self, messages: Messages) -> list[int] | None:
        """As the template writes them, unless it would leave out some of the message."""
        message, start = messages[-1], (self._generator.settings.answer_start or "").rstrip(" ")
        written = self._template.after_prompt(messages) or ""
        parts = [message["content"], message.get("reasoning_content", ""), message["tool_calls"][0]["function"]["name"]]
        if not written.startswith(start) or not all(part.strip() in written for part in parts):
            return None
        ids = self._bare(written.removeprefix(start).rstrip())
        stop = next((at for at, token in enumerate(ids) if token in self._generator.intake.end_ids), None)
        return [*ids, self._end] if stop is None else ids[: stop + 1]

    def _spelt(self, before: list[int], text: str) -> list[int]:
        """Ids that serving decodes to `text` after `before`. A special token's name is cut in two, to stay text."""
        ids: list[int] = []
        for piece in self._inside_specials.split(text) if any(each in text for each in self._specials) else [text]:
            context = (before + ids)[-DECODED_CONTEXT:]
            expected = self._decoded(context) + piece
            tried = (self._after(anchor, piece) for anchor in _ANCHORS)
            found = next((each for each in tried if self._decoded(context + each) == expected), None)
            self.exact &= found is not None
            ids += self._bare(piece) if found is None else found
        return ids

    def _after(self, anchor: str, text: str) -> list[int]:
        return self._bare(anchor + text)[len(self._bare(anchor)) :]

    def _bare(self, text: str) -> list[int]:
        return list(self._tokenizer(text, add_special_tokens=False)["input_ids"]) if text else []

    def _decoded(self, ids: list[int]) -> str:
        return str(self._tokenizer.backend_tokenizer.decode(ids, skip_special_tokens=True))


def _given(ids: list[int]) -> list[int]:
    return [GIVEN - token for token in ids]
