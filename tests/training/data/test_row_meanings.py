"""What `init` and `check` make of files as other tools write them."""

import csv
import io
import json
import zipfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.commands import refusal, tunedock, write_csv, write_recipe
from tunedock.recipe import Layout, load_recipe
from tunedock_training.data.examples import read_examples
from tunedock_training.data.sources import find_source
from tunedock_training.tasks.classification.data import ClassificationData
from tunedock_training.tasks.classification.task import Classification

THINGS = ["kettle", "lamp", "chair", "desk", "rug"]
ROWS = [(f"The {thing} {end}", label) for thing in THINGS for end, label in (("works well", "good"), ("broke", "bad"))]
ASK, ANSWER = {"role": "user", "content": "Price?"}, {"role": "assistant", "content": "Ten."}
CALL = {"type": "function", "function": {"name": "price", "arguments": {"of": "rug"}}}
TOOL = {"type": "function", "function": {"name": "price"}}


@pytest.fixture
def checked(tmp_path, base_model):
    def checked(content, *options, name="rows.jsonl", refused=False):
        file, recipe = tmp_path / name, tmp_path / "drafted.yaml"
        if content is not None:
            file.write_text(content if isinstance(content, str) else "".join(json.dumps(row) + "\n" for row in content))
        recipe.unlink(missing_ok=True)
        if refused:
            return refusal("init", file, "--out", recipe, *options)
        tunedock("init", file, "--out", recipe, *options)
        return json.loads(tunedock("check", recipe, "--json", f"--set=base_model={base_model}"))

    return checked


def task(text, *choices, **more):
    results = [{"result": [{"from_name": "topic", "value": {"choices": [each]}}], **more} for each in choices]
    return {"id": 1, "data": {"text": text}, "annotations": results}


@pytest.mark.parametrize(
    "content",
    [
        [{"text": text, "label": [label]} for text, label in ROWS] + [{"text": "Not done yet", "label": []}],
        json.dumps([task(*row) for row in ROWS] + [task("Skipped", "good", was_cancelled=True), task("Not done")]),
        [{"text": t, "choice": label, "annotator": n % 2, "lead_time": n} for n, (t, label) in enumerate(ROWS)],
        [{"text": text, "label": {"choices": [label]}} for text, label in ROWS],
        "text,label\n" + "".join(f"{text},{label}\n" for text, label in [*ROWS, ("a", "NULL"), ("b", "\\N")]),
        "'text','label'\n" + "".join(f"'{text}','{label}'\n" for text, label in ROWS),
        "".join(f"__label__{label} {text}\n" for text, label in ROWS),
        "".join(f"__label__{label} , {text}\n" for text, label in ROWS),
        "".join(f"{text}\t__label__{label}\n" for text, label in ROWS),
    ],
)
def test_exports_and_layouts(checked, content):
    report = checked(content, name="rows.txt")
    assert (report["labels"], report["multi_label"]) == ({"bad": 5, "good": 5}, False)
    assert report["first_row"] == {"text": ROWS[0][0], "labels": ["good"]}


def test_lists_of_one_are_multi_label_only_if_asked(checked):
    rows = [{"text": text, "label": [label]} for text, label in ROWS] + [{"text": "Neither", "label": []}]
    assert checked(rows, "--multi-label=true")["rows_with_no_label"] == 1
    assert checked([*rows, {"text": "Both", "label": ["good", "bad"]}])["multi_label"]


def test_a_folder_for_each_label(checked, tmp_path):
    for number, (text, label) in enumerate(ROWS):
        (tmp_path / "texts" / label).mkdir(parents=True, exist_ok=True)
        (tmp_path / "texts" / label / f"{number}.txt").write_text(text, encoding="utf-8-sig")
    (tmp_path / "texts" / "bad" / ".DS_Store").write_bytes(b"\0")
    report, digest = checked(None, name="texts"), find_source(tmp_path / "texts").digest()
    assert (report["labels"], report["first_row"]["text"]) == ({"bad": 5, "good": 5}, "The kettle broke")
    (tmp_path / "texts" / "bad" / "1.txt").rename(tmp_path / "texts" / "good" / "1.txt")
    assert find_source(tmp_path / "texts").digest() != digest
    assert "folders within folders" in checked(None, name=".", refused=True)


def test_a_zip_of_one_file(checked, tmp_path):
    with zipfile.ZipFile(tmp_path / "rows.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.write(write_csv(tmp_path / "rows.csv", ROWS), "export/rows.csv")
        archive.writestr("__MACOSX/export/._rows.csv", "")
    assert checked(None, name="rows.zip")["labels"] == {"bad": 5, "good": 5}
    with zipfile.ZipFile(tmp_path / "rows.zip", "a") as archive:
        archive.writestr("test.csv", "")
    assert "holds 2 files" in checked(None, name="rows.zip", refused=True)


@given(
    st.lists(st.from_regex(r"""[a-c]([a-c ,]|"[a-c]|'[a-c]){0,8}[a-c]""", fullmatch=True), min_size=1, max_size=4),
    st.sampled_from("\"'"),
    st.booleans(),
)
def test_any_quoting_gives_the_texts_back(tmp_path_factory, texts, quote, doubled):
    options = {"quotechar": quote, "doublequote": doubled, "escapechar": None if doubled else "\\"}
    csv.writer(content := io.StringIO(), quoting=csv.QUOTE_ALL, **options).writerows((text, "x") for text in texts)
    (file := tmp_path_factory.getbasetemp() / "quoted.csv").write_text(f"text,label\n{content.getvalue()}")
    assert list(read_examples(file, Layout()).rows) == [(text, ("x",)) for text in texts]


def test_other_columns_of_text_are_named_or_joined(checked):
    rows = [{"title": f"All about my {text[4:]}", "text": text, "label": label, "id": "x"} for text, label in ROWS]
    assert checked(rows)["unused_text_columns"] == ["title"]
    assert checked(rows, "--ignore=title")["unused_text_columns"] == []
    joined = checked(rows, "--text=[title, text]")
    assert joined["first_row"]["text"] == "All about my kettle works well\n\nThe kettle works well"
    pairs = [{"sentence1": text, "sentence2": "So it does", "gold_label": label} for text, label in ROWS]
    assert checked(pairs)["columns"]["text"] == ["sentence1", "sentence2"]


@pytest.mark.parametrize(
    ("name", "marks"),
    [
        ("is_duplicate", [1, 0]),
        ("gold", ["entailment", "contradiction"]),
        ("label", [True, False]),
        ("same", ["yes", "no"]),
    ],
)
def test_pairs_that_are_marked_as_unlike_are_never_positives(checked, name, marks):
    # Sorted, so that the first rows show nothing.
    rows = [{"question1": f"Why {n}?", "question2": "How so?", name: marks[n >= 80]} for n in range(100)]
    assert f"{name!r}" in checked(rows, "--task=embedding", refused=True)
    assert checked(rows, "--task=embedding", f"--similarity={name}")["similarities"] == {"lowest": 0, "highest": 1}
    assert checked(rows[:80], "--task=embedding")["rows"] == 80


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        (
            {"question": "Price?", "context": "It is ten.", "answer": "Ten."},
            {"prompt": "Price?\n\nIt is ten.", "answer": "Ten."},
        ),
        ({"prompt": "def f():\n", "completion": "\n    x = 1\n"}, {"prompt": "def f():", "answer": "    x = 1"}),
        ({"prompt": "Price?", "completion": " Ten."}, {"prompt": "Price?", "answer": "Ten."}),
        ({"prompt": "Price?", "chosen": "Ten.", "rejected": "No."}, {"prompt": "Price?", "answer": "Ten."}),
        ({"prompt": [ASK], "completion": [ANSWER]}, [ASK, ANSWER]),
        (
            {"prompt": "Price?", "chosen": [ASK, ANSWER], "rejected": [ASK, ASK], "messages": [ASK, ANSWER]},
            [ASK, ANSWER],
        ),
        ({"messages": [ASK | {"content": [{"type": "text", "text": "Price?"}]}, ANSWER]}, [ASK, ANSWER]),
        (
            {"messages": [{"role": "developer", "content": "Be brief."}, ASK, ANSWER]},
            [{"role": "system", "content": "Be brief."}, ASK, ANSWER],
        ),
        (
            {"system": "Be brief.", "history": [["Price?", "Ten."]], "instruction": "Price?", "output": "Ten."},
            [{"role": "system", "content": "Be brief."}, ASK, ANSWER | {"weight": 0}, ASK, ANSWER],
        ),
        ({"prompt": "Price?", "answer": "Ten.", "reasoning": "Hm."}, [ASK, ANSWER | {"reasoning_content": "Hm."}]),
        (
            {
                "tools": json.dumps([TOOL["function"]]),
                "conversations": [ASK, {"from": "function_call", "value": json.dumps(CALL["function"])}],
            },
            [ASK | {"tools": [TOOL]}, {"role": "assistant", "content": "", "tool_calls": [CALL]}],
        ),
    ],
)
def test_all_of_a_generators_row_is_read(checked, row, expected):
    first = checked([row] * 2, "--task=generation")["first_row"]
    assert first.get("messages", first) == expected


def test_a_column_that_only_late_rows_have_is_read(checked):
    rows = [{"instruction": f"Say {n}", "output": "No."} for n in range(70)]
    report = checked([*rows, {"instruction": "Say", "input": "this", "output": "This."}], "--task=generation")
    assert report["columns"]["prompt"] == ["instruction", "input"]


def test_an_indent_in_a_csv_is_kept(checked):
    report = checked("prompt,answer\ndef f():,    return 1\n", "--task=generation", name="rows.csv")
    assert report["first_row"]["answer"] == "    return 1"


def test_bad_answers_are_left_out(checked):
    rows = [{"prompt": f"Say {n}", "completion": "No.", "label": n > 5} for n in range(10)]
    assert checked(rows, "--task=generation")["skipped_lines"] == [1, 2, 3, 4, 5, 6]
    numbered = [row | {"label": int(row["label"])} for row in rows]
    assert "may mark some answers as bad" in checked(numbered, "--task=generation", refused=True)
    assert checked(numbered, "--task=generation", "--ignore=label")["rows"] == 10
    picture = [{"messages": [ASK | {"content": [{"type": "image_url"}]}, ANSWER]}] * 2
    assert "'image_url'" in checked(picture, "--task=generation", refused=True)


def test_validation_rows_that_are_trained_on_give_no_scores(tmp_path):
    train, validation = write_csv(tmp_path / "a.csv", ROWS[:6]), write_csv(tmp_path / "b.csv", ROWS[4:])
    recipe = load_recipe(write_recipe(tmp_path, data={"train": train, "validation": validation}))
    assert list(Classification(ClassificationData(recipe)).validation.texts) == [text for text, _ in ROWS[6:]]
