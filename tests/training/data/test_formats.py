"""Every format gives the same rows."""

import gzip
import json
import re
import zipfile

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest

from tests.support.commands import predictions, refusal, tunedock, write_csv, write_recipe
from tunedock.errors import UserError
from tunedock.recipe import Layout
from tunedock_training.data.examples import read_examples

TEXTS, LABELS = ["Café, to go", "NA", "two\nlines", "null"], [1, 0, 1, 0]
ROWS = [(text, (str(label),)) for text, label in zip(TEXTS, LABELS, strict=True)]
RECORDS = [{"text": text, "label": label} for text, label in zip(TEXTS, LABELS, strict=True)]
TABLE = [["text", "label"], *(list(record.values()) for record in RECORDS)]


def read(path, **layout):
    return list(read_examples(path, Layout(**layout)).rows)


def write_workbook(path, **sheets):
    book = openpyxl.Workbook(write_only=True)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize(
    "document",
    [
        RECORDS,
        {"version": 1, "data": RECORDS},
        {"text": TEXTS, "label": LABELS},
        {"text": dict(enumerate(TEXTS)), "label": dict(enumerate(LABELS))},
        {"columns": TABLE[0], "index": [0, 1, 2, 3], "data": TABLE[1:]},
        dict(enumerate(RECORDS)),
    ],
)
def test_json_in_each_shape_that_tools_write(tmp_path, document, indent):
    (tmp_path / "rows.json").write_text(json.dumps(document, indent=indent))
    assert read(tmp_path / "rows.json") == ROWS


@pytest.mark.parametrize("name", ["rows.json.gz", "export"])
def test_gzipped_json_lines_with_gaps(tmp_path, name):
    records = [{"text": "no label"}, *RECORDS, {"text": "a", "label": None}, {"text": "b", "label": float("nan")}]
    (tmp_path / name).write_bytes(gzip.compress("\n".join(map(json.dumps, records)).encode()))
    examples = read_examples(tmp_path / name, Layout())
    assert (list(examples.rows), examples.skipped_lines) == (ROWS, [1, 6, 7])


def test_parquet_and_its_other_columns(tmp_path, run):
    sent = pyarrow.array([0] * 4, pyarrow.date32())
    table = pyarrow.table({"sent": sent, "Text": TEXTS, "label": [float(label) for label in LABELS]})
    pyarrow.parquet.write_table(table, tmp_path / "rows.parquet", row_group_size=3)
    assert read(tmp_path / "rows.parquet") == ROWS
    answers = predictions(run, tmp_path / "rows.parquet")
    assert [list(row.values())[:2] for row in answers] == [["1970-01-01", text] for text in TEXTS]


def test_a_workbook_with_notes_a_title_and_gaps(tmp_path):
    rows = [["Reviews"], [], [None, " Text ", "LABEL"], *([None, *row] for row in TABLE[1:]), [], [None, "no label"]]
    examples = read_examples(write_workbook(tmp_path / "rows.xlsx", notes=[["Read me"]], rows=rows), Layout())
    assert (list(examples.rows), examples.skipped_lines) == (ROWS, [9])


def test_two_sheets_of_rows_need_a_name(tmp_path):
    path = write_workbook(tmp_path / "rows.xlsx", train=TABLE[:2], test=TABLE)
    with pytest.raises(UserError, match=r"\['train', 'test'\].*data.sheet"):
        read(path)
    assert read(path, sheet="Test") == ROWS


def test_a_text_that_excel_took_for_a_formula_is_kept(tmp_path):
    saved = write_workbook(tmp_path / "saved.xlsx", rows=[TABLE[0], ["=-Never again", 0], ["fine", "=2-1"]])
    with zipfile.ZipFile(saved) as source, zipfile.ZipFile(tmp_path / "rows.xlsx", "w") as target:
        for name in source.namelist():
            content = re.sub(
                rb"><f>(-Never again)</f><v ?(/>|></v>)", rb' t="e"><f>\1</f><v>#NAME?</v>', source.read(name)
            )
            target.writestr(name, re.sub(rb"(2-1</f>)<v ?(/>|></v>)", rb"\1<v>1</v>", content))
    assert read(tmp_path / "rows.xlsx") == [("-Never again", ("0",)), ("fine", ("1",))]


def test_a_hugging_face_data_set_by_name_subset_and_split(tmp_path, base_model, monkeypatch):
    import datasets

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    folder = tmp_path / "reviews"
    folder.mkdir()
    files = [{"split": split, "path": f"{split}.parquet"} for split in ("train", "test")]
    (folder / "README.md").write_text(
        f"---\nconfigs: {json.dumps([{'config_name': 'en', 'data_files': files}])}\n---\n"
    )
    features = datasets.Features(text=datasets.Value("string"), label=datasets.ClassLabel(names=["bad", "good"]))
    datasets.Dataset.from_list(RECORDS, features).to_parquet(folder / "train.parquet")
    datasets.Dataset.from_list(RECORDS[:1], features).to_parquet(folder / "test.parquet")

    recipe = write_recipe(
        tmp_path, base_model, {"train": "hf:reviews:en:train", "validation": "hf:reviews:test"}, steps=1
    )
    report = json.loads(tunedock("check", recipe, "--json"))
    assert (report["labels"], report["validation_rows"]) == ({"bad": 2, "good": 2}, 1)
    tunedock("train", recipe, "--out", tmp_path / "run")
    assert "rows: 4" in tunedock("evaluate", tmp_path / "run", f"hf:{folder}:train")
    assert "['train', 'test']" in refusal("check", recipe, "--set", "data.train=hf:reviews:dev")
    assert "hf:NAME:SPLIT" in refusal("check", recipe, "--set", "data.train=hf:reviews")


def test_predict_keeps_columns_and_order_in_a_csv(tmp_path, run):
    rows = [("007", "=1+1", "x"), ("8", "", "y"), ("9", "A clever script.", "z")]
    file = write_csv(tmp_path / "rows.csv", rows, ("id", "text", "prediction"))
    tunedock("predict", run, file, "--out", tmp_path / "out.csv")
    header, *lines = (line.split(",") for line in (tmp_path / "out.csv").read_text("utf-8-sig").splitlines())
    assert header[:4] == ["id", "text", "prediction", "prediction_new"]
    assert [line[:3] for line in lines] == [["007", "'=1+1", "x"], list(rows[1]), list(rows[2])]
    assert [bool(line[3]) for line in lines] == [True, False, True]
