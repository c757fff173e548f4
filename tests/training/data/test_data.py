import csv
import gzip
import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.commands import refusal, write_csv, write_recipe
from tunedock.errors import UserError
from tunedock.recipe import Layout
from tunedock_training.data.examples import read_examples
from tunedock_training.data.labels import find_positive_label
from tunedock_training.data.writers import write_csv as write_rows

CLEAN = 'text,label\n"Men \'S Shoes, café",1\nNA,0\n"two\nlines",1\nnull,0\n'
ROWS = [("Men 'S Shoes, café", "1"), ("NA", "0"), ("two\nlines", "1"), ("null", "0")]


@pytest.fixture
def read(tmp_path):
    def read(content, name="rows.csv", known=None, **layout):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return [(text, *labels) for text, labels in read_examples(path, Layout(**layout), known).rows]

    return read


def delimited(delimiter):
    return CLEAN.replace(",1", f"{delimiter}1").replace(",0", f"{delimiter}0").replace(",label", f"{delimiter}label")


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.encode("utf-16-be"),
        CLEAN.encode("cp1252"),
        gzip.compress(CLEAN.encode(), mtime=0),
        delimited("@"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.rstrip(),
        delimited(";"),
        delimited("\t"),
        delimited("|"),
        "sep=;\n" + delimited(";"),
        "Reviews, by label\n\n" + CLEAN,
        CLEAN.replace("text,label", " Text , LABEL "),
        CLEAN.replace("NA,0\n", "\n,\nNA, 0.0 ,,\n"),
        CLEAN.replace("NA,0\n", "text,label\nNA,0\n"),
    ],
)
def test_a_file_as_people_save_it_gives_the_same_rows(read, content):
    assert read(content) == ROWS


def test_json_lines_give_the_same_rows(read):
    lines = [json.dumps({"Text": text, "label": float(label)}) for text, label in ROWS]
    assert read("\r\n\r\n".join(lines), "rows.jsonl") == ROWS


def test_numbered_columns_mean_no_header(read):
    assert read(delimited("\t").partition("\n")[2], text=0, label=1) == ROWS


@pytest.mark.parametrize("delimiter", "\t,@")
@pytest.mark.parametrize("texts", [['"opens', "next", 'closes"', "more"], ['"Good" film', "a\x85b", 'said "no', "ok"]])
def test_a_file_that_never_quotes_loses_no_row(read, texts, delimiter):
    rows = list(zip(texts, "xyxy", strict=True))
    content = "".join(f"{text}{delimiter}{label}\n" for text, label in rows)
    assert read(f"text{delimiter}label\n{content}") == read(content, "rows.txt", text=0, label=1) == rows


def test_a_greeting_that_ends_in_a_comma_is_part_of_its_text(read):
    assert read('text,label\n"Hello,\nit broke",x\nfine,y\n') == [("Hello,\nit broke", "x"), ("fine", "y")]


def test_an_accent_far_into_a_file_decides_its_encoding(read, capsys):
    content = "text,label\n" + "plain words,x\n" * 20_000 + "The café was très good,y\n"
    assert read(content.encode("cp1252"))[-1] == read(content)[-1] == ("The café was très good", "y")
    assert capsys.readouterr().err.count("data.encoding") == 1


def test_text_that_spills_into_unnamed_columns_is_refused(read):
    assert read("label,text,,\nx,whole,,\n") == [("whole", "x")]
    with pytest.raises(UserError, match=r"line 3, .* spilt over"):
        read("label,text,,\nx,whole,,\ny,first, second,\n")


@pytest.mark.parametrize("names", [["no", "yes"], {"0": "no", "1.0": "yes"}])
def test_numbers_can_be_given_names(read, names):
    assert [label for _, label in read(CLEAN + "named already,Yes\n", label_names=names)] == ["yes", "no"] * 2 + ["yes"]


def test_other_spellings_of_a_label_and_of_none(read):
    def labels(*cells):
        return [label for _, label in read("text,label\n" + "".join(f"a,{cell}\n" for cell in cells))]

    assert labels("1", "1E+00", "0.000000e+00", "NaN", "n/a") == ["1", "1", "0"]
    assert labels("yes", "yes", "Yes.", "\uff59es", "NA", "#N/A") == ["yes"] * 4 + ["NA"]


def test_a_named_encoding_and_delimiter_are_used(read):
    assert read(delimited("@").encode("cp1252"), encoding="cp1252", delimiter="@") == ROWS


def test_spellings_of_one_label_take_the_commonest(read):
    assert [label for _, label in read("text,label\na,Good\nb,good\nc,good \nd,1.10\ne,1.1\n")] == [
        *["good"] * 3,
        *["1.10", "1.1"],
    ]


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (CLEAN.encode("cp1252"), {"encoding": "utf-8"}, "data.encoding"),
        (CLEAN, {"encoding": "ansi-ish"}, "not an encoding"),
        ("text,label\nété,x\n".encode() + "café,y\n".encode("cp1252"), {}, r"caf\xe9"),
        (CLEAN, {"encoding": "utf-16"}, "data.encoding"),
        ("", {}, "is empty"),
        ("text,label\n", {}, "no row with both"),
        ("text\nonly one column\n", {}, "no column 'label'; it has 'text'"),
        ("text,label,label\na,b,c\n", {}, "2 columns named 'label'"),
        ("text,label\nfine,x\nnot, quoted,x\n", {}, "line 3, has 3 cells"),
        ("text,label\nbroken\nline,x\n", {}, "line 2, has 1 cells"),
        ('text,label\n"never closed,x\n"a, b",y\n', {}, "line 2, has a stray double quote"),
        ('text\tlabel\n"opens\tx\nnext\ty\ncloses"\tx\n"a\nb"\ty\n', {}, "line 2, seems to swallow"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-12], {}, "damaged gzip"),
        (b"PAR1\x15rest", {}, "damaged Parquet"),
        (b"\xd0\xcf\x11\xe0", {}, "Save it as .xlsx"),
        (CLEAN, {"label_names": {"0": "no"}}, "line 2, has the label '1', which data.label_names does not name"),
        ('[{"text": "a", "label": "x"},', {"name": "rows.json"}, "is not JSON"),
        ('{"body": "a", "label": "x"}', {"name": "rows.json"}, "no column 'text'; it has 'body', 'label'"),
        ("text,label\na,x\nb,x\nc,y\nd,y\n", {"text": 0, "label": 1}, "looks like a header"),
        ("a,b;x\nc,d;y\n", {"text": 0, "label": 1}, "data.delimiter"),
        (b"PK\x03\x04rest", {}, "not a readable .xlsx"),
        ('{"text": "a", "label": "x"}\n{"text": \n', {"name": "rows.jsonl"}, "line 2, is not a JSON object"),
        ('{"text": ["a"], "label": "x"}\n', {"name": "rows.jsonl"}, "line 1, has a list"),
        ('{"text": "\\ud83d", "label": "x"}\n', {"name": "rows.jsonl"}, "surrogate"),
        (CLEAN, {"known": ["0", "2"]}, "line 2, has the label '1', which the model does not have"),
    ],
)
def test_what_cannot_be_read_safely_is_refused_with_its_cause(read, content, options, message):
    with pytest.raises(UserError) as error:
        read(content, **options)
    assert message in str(error.value)


@pytest.mark.parametrize(
    ("rows", "message"),
    [([("a", "x"), ("b", "x")], "two or more"), ([(f"t{n}", n) for n in range(50)], "looks like an id")],
)
def test_labels_that_cannot_be_learnt_are_refused(tmp_path, rows, message):
    assert message in refusal("check", write_recipe(tmp_path, data={"train": write_csv(tmp_path / "rows.csv", rows)}))


texts = st.text(st.characters(codec="utf-8", exclude_characters="\r\0\ufeff"), min_size=1).map(str.strip).filter(bool)


@given(st.lists(st.tuples(texts, st.sampled_from(["x", "y"])), min_size=1), st.sampled_from(",;\t|"))
def test_any_text_survives_a_csv(tmp_path_factory, rows, delimiter):
    path = tmp_path_factory.mktemp("csv") / "rows.csv"
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter=delimiter).writerows([("text", "label"), *rows])
    assert [(text, *labels) for text, labels in read_examples(path, Layout()).rows] == rows


@pytest.mark.parametrize(
    ("labels", "named", "expected"),
    [
        (["POSITIVE", "NEGATIVE"], None, "POSITIVE"),
        (["0", "1"], None, "1"),
        (["-1", "1"], None, "1"),
        (["1", "2"], None, None),
        (["ham", "spam"], None, None),
        (["ham", "spam"], "Spam", "spam"),
        (["negative", "neutral", "positive"], None, None),
    ],
)
def test_the_positive_label_is_never_guessed_from_order(labels, named, expected):
    assert find_positive_label(labels, named) == expected


def test_text_written_to_a_csv_is_never_a_formula():
    file = io.StringIO()
    write_rows([{"=name": cell} for cell in ["=1+1", " @sum(A1)", "-2+3", "-2.5", "plain"]], file)
    assert file.getvalue().splitlines() == ["'=name", "'=1+1", "' @sum(A1)", "'-2+3", "-2.5", "plain"]
