"""A generator's answers: their schema, their scores, and comparing two models."""

import json

import pytest
import torch
from sacrebleu import sentence_chrf
from transformers import AutoModelForCausalLM

from tests.support.commands import package, predictions, refusal, tunedock, write_csv, write_recipe
from tests.support.other_tasks import save_tiny_generator
from tunedock.runs import Run
from tunedock_training.evidence.answers import AnswerScores
from tunedock_training.tasks.generation.answer_schema import AnswerSchema

SCHEMA = {
    "type": "object",
    "properties": {"do": {"enum": ["stop", "go"]}, "n": {"type": "integer", "maximum": 9, "minimum": 0}},
}
# As people write them: on several lines, with the keys in any order.
ROWS = [(light, json.dumps({"n": len(light), "do": do}, indent=1)) for light, do in (("red", "stop"), ("green", "go"))]


def test_json_answers_are_scored_by_their_values():
    expected = ['{"a": 1, "b": {"c": ["x", "y"]}}', '{"a": true}', '{"a": 2, "d": null}', '{"a": 3}']
    written = ['{"b":{"c":["x","y"]},"a":1.0}', '{"a": 1}', '{"a": 2, "e": 5}', '{"a": NaN}']
    assert AnswerScores(expected, written).scores() == {"exact_match": 0.25, "valid_json": 0.75, "field_f1": 8 / 12}


def test_labels_get_only_exact_match_and_longer_texts_an_overlap_too():
    assert AnswerScores(["yes", "no"], [" yes\n", "No"]).scores() == {"exact_match": 0.5}
    wanted, given = "Das Paket kam am Dienstag in Köln an.", "Das Paket kam in Köln an."
    assert AnswerScores([wanted], [given]).scores()["chrf"] == sentence_chrf(given, [wanted]).score / 100


def test_answers_are_taught_in_the_order_that_the_grammar_has():
    item = {"properties": {"x": {}, "y": {}}}
    schema = {
        "$defs": {"item": item},
        "properties": {"a": {"items": {"anyOf": [{"type": "null"}, {"$ref": "#/$defs/item"}]}}, "b": {}},
    }
    answer = '<think>So</think>\n{"b":"\\u00e9","a":[null,{"y":1,"x":2}]}'
    assert AnswerSchema(schema).rewritten({"answer": answer}) == {
        "answer": '<think>So</think>\n{"a": [null, {"x": 2, "y": 1}], "b": "é"}'
    }


def recipe_with(folder, rows, schema, base="unused", **training):
    (folder / "schema.json").write_text(schema if isinstance(schema, str) else json.dumps(schema), encoding="utf-8-sig")
    file = write_csv(folder / "rows.csv", rows, ("prompt", "answer"))
    recipe = write_recipe(folder, base, {"train": file, "validation": file}, **training)
    return recipe, "--set=task=generation", "--set=generation.schema=schema.json"


@pytest.mark.parametrize(
    ("answer", "schema", "message"),
    [
        ("stop", SCHEMA, "(line 2). In the first, the text is not JSON"),
        ('{"do": "wait"}', SCHEMA, "$.do: 'wait' is not one of"),
        ('{"do": "go", "other": 1}', SCHEMA, "needs additionalProperties"),
        ("{}", {"type": "array", "uniqueItems": True}, "unsupported"),
        ("{}", "type: object", "is no JSON Schema"),
        ("{}", {"name": "wrapped", "schema": SCHEMA}, "it has no `type`"),
    ],
)
def test_check_holds_the_answers_to_the_schema(tmp_path, answer, schema, message):
    assert message in refusal("check", *recipe_with(tmp_path, [("a", answer)], schema))


def test_a_schema_is_learnt_scored_compared_and_served_by_default(tmp_path):
    base, run = save_tiny_generator(tmp_path / "base", head_dim=16), tmp_path / "run"
    model = AutoModelForCausalLM.from_pretrained(base)
    torch.nn.init.normal_(model.get_output_embeddings().weight, std=0.5)
    model.save_pretrained(base)
    train = (
        "train",
        *recipe_with(tmp_path, ROWS * 10, SCHEMA, base, steps=80, batch_size=4, learning_rate=0.01),
        "--out",
        run,
    )
    tunedock(*train)
    record, file = Run(run).record(), tmp_path / "rows.csv"
    assert [record.scores[name] for name in ("exact_match", "valid_json", "field_f1")] == [1, 1, 1]
    assert record.baseline["field_f1"] < 1 and "Wrong answers" in Run(run).report_file.read_text()

    tunedock(*train, "--set=generation.temperature=0.2", "--set=minimum_score={exact_match: 0.9}")
    assert Run(run).record().manifest.generation.sampling.temperature == 0.2
    release = package(run, tmp_path)
    assert "points (-2.0 allowed)" in json.loads(release.read_text())["variants"]["bfloat16"]["reason"]
    assert predictions(release, file)[0]["prediction"] == '{"do": "stop", "n": 3}'

    result = json.loads(tunedock("compare", base, release, file, "--json"))
    assert (result["verdict"], result["judged_by"], result["fixed"]) == ("better", "field_f1", 20)
    assert result["scores"]["valid_json"]["a"] == 0
    assert tunedock("compare", release, base, file, "--score=perplexity").startswith("B is worse than A")
