import json
import math

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM

from tests.support.commands import archive_of, package, refusal, tunedock, write_csv, write_recipe
from tests.support.other_tasks import TEMPLATE, save_tiny_generator
from tunedock.recipe import Layout, load_recipe
from tunedock_training.data.roles import settle_columns
from tunedock_training.fitting.workbench import Workbench
from tunedock_training.models.methods import without_peft
from tunedock_training.tasks.generation.data import GenerationData
from tunedock_training.tasks.generation.transcripts import GIVEN

GENERATION = ("--set", "task=generation")
ANSWERS = {"red": "stop", "green": "go", "amber": "wait", "blue": "no"}
CHAT = [("system", "Be brief"), ("user", "Hi"), ("assistant", "Hello"), ("user", "Bye"), ("assistant", "So long")]
MESSAGES = [{"role": role, "content": content} for role, content in CHAT]


def write_lines(path, *rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def prepared(folder, rows, template=TEMPLATE, **training):
    base, file = save_tiny_generator(folder / "base", template=template), write_lines(folder / "rows.jsonl", *rows)
    recipe = load_recipe(write_recipe(folder, base, {"train": file, "validation": file}, **training), GENERATION[1:])
    bench = Workbench(recipe)
    tuned = bench.untrained(recipe.training)
    return bench.task, tuned, bench.rows(tuned)[0]


def spelt(tuned, rows):
    """For each example, all that the model reads, and the part that it learns to write."""
    examples = (rows.columns[0][at] for at in range(len(rows)))
    decode = tuned.tokenizer.decode
    return [(decode(np.where(ids < 0, GIVEN - ids, ids)), decode(ids[ids >= 0])) for ids in examples]


@pytest.mark.parametrize(
    ("row", "template", "expected"),
    [
        ({"text": "Carry on"}, TEMPLATE, ("Carry on</s>", "arry on</s>")),
        ({"prompt": "Hi", "completion": "Yo"}, TEMPLATE, ("user: Hi</s>assistant: Yo</s>", " Yo</s>")),
        ({"instruction": "Add", "input": "1 1", "output": 2}, None, ("Add\n\n1 1\n\nAnswer:\n2</s>", "2</s>")),
        (
            {"messages": [*MESSAGES, MESSAGES[1]]},
            TEMPLATE,
            ("".join(f"{role}: {content}</s>" for role, content in CHAT), " Hello</s> So long</s>"),
        ),
        (
            {"conversations": json.dumps([{"from": "human", "value": "Hi"}, {"from": "gpt", "value": "Yo"}])},
            None,
            ("User:\nHi\n\nAssistant:\nYo</s>", "Yo</s>"),
        ),
    ],
)
def test_only_answers_are_learnt_and_each_ends_with_the_end_token(tmp_path, row, template, expected):
    _, tuned, rows = prepared(tmp_path, [row, row], template)
    assert spelt(tuned, rows) == [expected] * 2


def test_a_template_that_rewrites_earlier_turns_gives_an_example_for_each_answer(tmp_path):
    template = "{% for m in messages %}{{ m.content if loop.last else '-' }}{% endfor %}"
    _, tuned, rows = prepared(tmp_path, [{"messages": MESSAGES[1:]}] * 2, template)
    assert spelt(tuned, rows) == [("HiHello</s>", "Hello</s>"), ("--ByeSo long</s>", "So long</s>")] * 2


def test_a_long_text_is_learnt_whole_and_a_cut_answer_does_not_end(tmp_path, capsys):
    text = "The quick brown fox jumps"
    _, tuned, rows = prepared(tmp_path, [{"text": text}], max_length=8)
    assert "".join(learnt for _, learnt in spelt(tuned, rows)) == f"{text[1:]}</s>" and rows.lengths.max() == 8
    exchanges = [{"prompt": "a", "answer": text}, {"prompt": text, "answer": "b"}]
    _, tuned, rows = prepared(tmp_path / "again", exchanges, None, max_length=14)
    assert spelt(tuned, rows) == [("a\n\nAnswer:\nThe", "The")]
    assert "left out (line 2)" in capsys.readouterr().err


def test_a_padded_batch_has_the_loss_that_transformers_gives_each_row_alone(tmp_path):
    task, tuned, rows = prepared(tmp_path, [{"prompt": key, "answer": value} for key, value in ANSWERS.items()])
    assert tuned.tokenizer.pad_token_id == tuned.tokenizer.eos_token_id
    _, together = task.step(tuned, tuned.module, rows, np.arange(4))
    for at in range(4):
        stored = torch.tensor(rows.columns[0][at]).long()[None]
        ids, labels = torch.where(stored < 0, GIVEN - stored, stored), stored.masked_fill(stored < 0, -100)
        torch.testing.assert_close(together[at] / rows.counts[at], tuned.module(ids, labels=labels).loss)


@pytest.mark.parametrize(
    ("architecture", "template", "method"), [("llama", TEMPLATE, "lora"), ("gpt_neox", None, "qlora")]
)
def test_a_generator_learns_its_answers_and_to_stop(tmp_path, architecture, template, method):
    base, run = save_tiny_generator(tmp_path / "base", architecture, template), tmp_path / "run"
    # As it comes, the model's output layer rules out the end token.
    model = AutoModelForCausalLM.from_pretrained(base)
    torch.nn.init.normal_(model.get_output_embeddings().weight, std=0.5)
    model.save_pretrained(base)
    file = write_csv(tmp_path / "rows.csv", ANSWERS.items(), ("prompt", "answer"))
    many = write_csv(tmp_path / "many.csv", [*ANSWERS.items()] * 60, ("prompt", "answer"))
    settings = {"method": method, "steps": 60, "batch_size": 4, "learning_rate": 0.01}
    tunedock(
        "train",
        write_recipe(tmp_path, base, {"train": many, "validation": file}, **settings),
        *GENERATION,
        "--out",
        run,
    )
    record = json.loads((run / "run.json").read_text())
    assert record["scores"]["perplexity"] < record["baseline"]["perplexity"] / 10
    assert json.loads(tunedock("evaluate", run, file, "--json"))["perplexity"] == pytest.approx(
        record["scores"]["perplexity"], rel=0.02
    )
    (tmp_path / "again.json").write_text(json.dumps(record["recipe"]))
    assert json.loads(tunedock("check", tmp_path / "again.json", "--json"))["columns"].keys() == {"prompt", "answer"}
    release = package(run, tmp_path / "releases")
    for model in (run, archive_of(release)):
        rows = map(json.loads, tunedock("predict", model, file, "--max-tokens", 9).splitlines())
        answers = {row["prompt"]: (row["prediction"].strip(), row["finish_reason"]) for row in rows}
        assert answers == {prompt: (answer, "stop") for prompt, answer in ANSWERS.items()}
    texts = write_csv(tmp_path / "texts.csv", [["Some words"], ["Others"]], ["text"])
    assert math.isfinite(json.loads(tunedock("evaluate", run, texts, "--json"))["perplexity"])


def test_the_lowest_loss_is_kept_however_few_the_validation_rows(tmp_path):
    train = write_lines(tmp_path / "train.jsonl", *[{"prompt": "a", "answer": "bb"}] * 4)
    other = write_lines(tmp_path / "other.jsonl", {"prompt": "c", "answer": "dd"})
    base = save_tiny_generator(tmp_path / "base")
    recipe = write_recipe(tmp_path, base, {"train": train, "validation": other}, epochs=8, learning_rate=0.003)
    tunedock("train", recipe, *GENERATION, "--out", tmp_path / "run")
    record = json.loads((tmp_path / "run" / "run.json").read_text())
    losses = {entry["step"]: entry["eval_loss"] for entry in record["history"] if "eval_loss" in entry}
    assert record["best_step"] == min(losses, key=losses.get)


def test_qlora_holds_the_base_in_double_quantized_nf4(tmp_path):
    _, tuned, _ = prepared(tmp_path, [{"text": "Carry on"}], method="qlora")
    state = without_peft(tuned.module).model.layers[0].mlp.up_proj.base_layer.weight.quant_state
    assert (state.quant_type, state.nested) == ("nf4", True)


def test_a_perplexity_above_the_recipes_limit_is_not_packaged(tmp_path):
    file = write_lines(tmp_path / "rows.jsonl", *({"messages": MESSAGES[at:]} for at in (0, 1, 3)))
    recipe = write_recipe(tmp_path, save_tiny_generator(tmp_path / "base", template=None), {"train": file}, steps=2)
    tunedock("train", recipe, *GENERATION, "--set", "minimum_score=2", "--out", tmp_path / "run")
    assert "above 2" in refusal("package", tmp_path / "run", "--out", tmp_path / "releases")


@pytest.mark.parametrize(
    ("row", "options", "message"),
    [
        ({"quote": "a", "author": "b"}, (), "'quote', 'author'. Name a column"),
        ({"messages": "hello"}, (), "line 1, has no list of messages"),
        ({"messages": [{"role": "critic", "content": "a"}]}, (), "the role 'critic'"),
        ({"messages": MESSAGES[:2]}, (), "no row with all of"),
        ({"messages": [{"role": "user", "content": None}, MESSAGES[-1]]}, (), "no row with all of"),
        ({"text": "a", "answer": "b"}, ("data.text=body", "data.answer=answer"), "cannot all be named"),
        ({"text": "a"}, ("data.label=b",), "data.label is for classification"),
        ({"text": "a"}, ("minimum_score={accuracy: 1}",), "use one of perplexity"),
    ],
)
def test_rows_and_keys_that_cannot_be_used_are_named(tmp_path, row, options, message):
    recipe = write_recipe(tmp_path, data={"train": write_lines(tmp_path / "rows.jsonl", row, row)})
    assert message in refusal("check", recipe, *GENERATION, *(f"--set={option}" for option in options))


def test_a_semicolon_in_a_file_of_one_column_is_no_header(tmp_path):
    file = write_csv(tmp_path / "texts.csv", [["One."], ["Two; three."], ["Four."], ["Five."]], ["text"])
    assert settle_columns(file, Layout(), GenerationData.shapes, {})[0] == {"text": "text"}
