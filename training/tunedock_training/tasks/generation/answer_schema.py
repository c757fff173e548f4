"""The JSON Schema that a recipe names, and the training answers under it."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jsonschema
import referencing.jsonschema
from llguidance import LLMatcher, LLParserLimits, LLTokenizer

from tunedock.errors import UserError
from tunedock_serving.protocol import RequestError
from tunedock_serving.structured.schemas import LIMITS, Schema, json_rule, refusal
from tunedock_training.data.columns import list_lines
from tunedock_training.data.text_rows import TextRows
from tunedock_training.evidence.answers import parse_json, split_thought


def read_schema(path: Path) -> Schema:
    try:
        schema = json.loads(path.read_bytes())
        if not isinstance(schema, dict) or not schema.keys() & {
            "type",
            "properties",
            "$ref",
            "anyOf",
            "oneOf",
            "allOf",
            "enum",
        }:
            raise ValueError("it has no `type`")
        if error := LLMatcher.validate_grammar(f"start: {json_rule(schema)}", limits=LLParserLimits(**LIMITS)):
            raise refusal(error)
        jsonschema.Draft202012Validator.check_schema(schema)
    except (ValueError, RecursionError, jsonschema.SchemaError) as error:
        cause = getattr(error, "message", error)
        raise UserError(f'{path} is no JSON Schema ({cause}). Write one in JSON, as {{"type": "object"}}.') from None
    except RequestError as error:
        raise UserError(f"{path}: {error}") from None
    return schema


class AnswerSchema:
    def __init__(self, schema: Schema) -> None:
        # With no registry given, it would fetch a reference to a URL.
        self._schema, self._validator = schema, jsonschema.Draft202012Validator(schema, registry=referencing.Registry())

    def check(self, rows: TextRows) -> None:
        """Each answer has to fit, and to be one that the grammar lets the model write."""
        if "text" in rows.columns:
            raise UserError("generation.schema is for rows with answers, and these are plain texts. Remove it.")
        grammar = f"start: {json_rule(self._schema, spaced=True)}"
        matcher, problems = LLMatcher(LLTokenizer("byte"), grammar, log_level=0, limits=LLParserLimits(**LIMITS)), {}
        for line, record in zip(rows.lines.tolist(), rows.records(), strict=True):
            for answer in _answers(record):
                if problem := self._problem(split_thought(answer)[1], matcher):
                    problems[line] = problem
        if problems:
            raise UserError(
                f"{rows.path} has answers that do not fit generation.schema ({list_lines(list(problems))}). In the "
                f"first, {next(iter(problems.values()))[:300]}. Correct them, or the schema."
            )

    def _problem(self, answer: str, matcher: LLMatcher) -> str | None:
        try:
            value = parse_json(answer)
        except ValueError as error:
            return f"the text is not JSON ({error})"
        if mistake := jsonschema.exceptions.best_match(self._validator.iter_errors(value)):
            return f"{mistake.json_path}: {mistake.message}"
        content = self._written(value).encode()
        if (count := matcher.deep_copy().try_consume_tokens(list(content))) < len(content):
            around = content[max(0, count - 20) : count + 20].decode(errors="ignore")
            return f"the grammar has no place for {around!r}; a key that is not listed needs additionalProperties"
        return None

    def rewritten(self, record: dict[str, str]) -> dict[str, str]:
        """With each answer as the grammar has the model write it: on one line, with its keys in the schema's order."""
        if "messages" not in record:
            return record | {"answer": self._rewritten(record["answer"])} if "answer" in record else record
        messages = json.loads(record["messages"])
        for message in filter(_is_answer, messages):
            message["content"] = self._rewritten(message["content"])
        return {"messages": json.dumps(messages)}

    def _rewritten(self, answer: str) -> str:
        thought, content = split_thought(answer)
        try:
            return thought + self._written(parse_json(content))
        except ValueError:
            return answer

    def _written(self, value: Any) -> str:
        return json.dumps(self._ordered(value, [self._schema]), ensure_ascii=False)

    def _ordered(self, value: Any, schemas: list[Any]) -> Any:
        if not isinstance(value, dict | list):
            return value
        parts = [part for schema in schemas for part in self._applying(value, schema)]
        if isinstance(value, list):
            items = (
                [[*part.get("prefixItems", [])[at:], part.get("items")][0] for part in parts]
                for at in range(len(value))
            )
            return list(map(self._ordered, value, items, strict=True))
        listed = [
            key for part in parts for key in [*part.get("properties", ()), *part.get("required", ())] if key in value
        ]
        return {
            key: self._ordered(
                value[key], [each.get("properties", {}).get(key, each.get("additionalProperties")) for each in parts]
            )
            for key in dict.fromkeys([*listed, *value])
        }

    def _applying(self, value: Any, schema: Any) -> Iterator[Schema]:
        if not isinstance(schema, dict):
            return
        yield schema
        further = list(schema.get("allOf", ()))
        if "$ref" in schema:
            root = referencing.jsonschema.DRAFT202012.create_resource(self._schema)
            further.append(referencing.Registry().resolver_with_root(root).lookup(schema["$ref"]).contents)
        options = [*schema.get("anyOf", ()), *schema.get("oneOf", ())]
        further += [each for each in options if self._validator.evolve(schema=each).is_valid(value)][:1]
        for each in further:
            yield from self._applying(value, each)


def _is_answer(message: dict[str, Any]) -> bool:
    return message["role"] == "assistant" and not message.keys() & {"tool_calls", "weight"}


def _answers(record: dict[str, str]) -> list[str]:
    if "answer" in record:
        return [record["answer"]]
    return [each["content"] for each in json.loads(record["messages"]) if _is_answer(each)]
