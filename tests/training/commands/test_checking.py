"""`check`, `init`, the split, and large files."""

import json
import random
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.commands import refusal, tunedock, write_csv, write_recipe
from tests.support.models import review_rows, tiny_tokenizer
from tunedock.recipe import Layout, load_recipe
from tunedock_training.data.columns import fold
from tunedock_training.data.examples import read_examples
from tunedock_training.models import tokenization
from tunedock_training.tasks.classification.dataset import split


def check(recipe):
    return json.loads(tunedock("check", recipe, "--json"))


def labelled(folder, rows):
    path = folder / "rows.jsonl"
    path.write_text("\n".join(json.dumps({"text": text, "label": label}) for text, label in rows))
    return read_examples(path, Layout(multi_label=isinstance(rows[0][1], list))).rows


def test_check_finds_repeats_conflicts_leaks_and_cuts(tmp_path, base_model):
    rows = [("good", "x"), ("bad", "y"), ("GOOD ", "x"), ("", "y"), ("Bad", "x"), ("a " * 98, "y")]
    data = {
        "train": write_csv(tmp_path / "train.csv", rows),
        "validation": write_csv(tmp_path / "validation.csv", [("new", "x"), ("bad", "y")]),
    }
    report = check(write_recipe(tmp_path, base_model, data))
    assert (report["rows"], report["skipped_lines"], report["columns"]["all"]) == (5, [5], ["text", "label"])
    assert report["duplicates"] == {"rows": 2, "first_lines": [4, 6]}
    assert report["conflicting_labels"] == {"rows": 2, "first_lines": [3, 6]}
    assert report["validation_overlap"] == {"rows": 1, "first_lines": [3]}
    tokens = report["tokens"]
    assert (tokens["median"], tokens["longest"], tokens["max_length"]) == (3, 100, 64)
    assert (tokens["share_of_rows_cut"], tokens["share_of_tokens_cut"]) == pytest.approx((1 / 5, 36 / 112))


def test_check_works_without_the_model_and_prints_no_control_codes(tmp_path):
    data = {"train": write_csv(tmp_path / "rows.csv", [("\x1b[2Ja", "x\x1b"), ("b", "y")])}
    output = tunedock("check", write_recipe(tmp_path, tmp_path, data))
    assert "Token lengths are left out" in output and "\x1b" not in output


some_texts = st.text("aAb ", min_size=1, max_size=3).filter(str.strip)


@given(
    st.lists(st.tuples(some_texts, st.sampled_from("xyz")), min_size=1)
    | st.lists(st.tuples(some_texts, st.lists(st.sampled_from("wxyz"), max_size=3)), min_size=1),
    st.integers(0, 9),
)
def test_a_split_loses_nothing_and_leaks_nothing(tmp_path_factory, rows, seed):
    rows = labelled(tmp_path_factory.mktemp("split"), rows)
    train, validation = split(rows, 0.3, seed)
    assert sorted([*train, *validation]) == sorted(rows)
    assert not set(map(fold, train.texts)) & set(map(fold, validation.texts))
    assert train.label_counts().keys() == rows.label_counts().keys()


def test_a_split_is_stratified_and_depends_on_the_seed_alone(tmp_path):
    rows = [(f"{label} {n}", label) for label, count in (("x", 200), ("y", 50), ("z", 1)) for n in range(count)]
    held_out = split(labelled(tmp_path, rows), 0.1, seed=0)[1]
    assert held_out.label_counts() == {"x": 20, "y": 5}
    shuffled = labelled(tmp_path, random.Random(0).sample(rows, len(rows)))
    assert set(split(shuffled, 0.1, seed=0)[1]) == set(held_out)
    assert len(set(split(shuffled, 0.1, seed=1)[1]) & set(held_out)) < 10


def test_texts_are_not_held_in_memory(tmp_path):
    path = write_csv(tmp_path / "rows.csv", [(f"{n} " + "word" * 2500, n % 2) for n in range(1000)])
    tracemalloc.start()
    rows = read_examples(path, Layout()).rows
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert rows[-1].text.startswith("999 word") and peak < path.stat().st_size / 4


def test_tokens_are_cached_by_content(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(tokenization, "_CACHED_FROM_ROWS", 1)
    texts, tokenizer = [text for text, _ in review_rows()], tiny_tokenizer("bert")

    def ids(tokenizer, texts, max_length):
        rows = tokenization.tokenize(tokenizer, texts, max_length)
        found = [rows[index].tolist() for index in range(len(texts))]
        assert found == tokenizer(texts, truncation=True, max_length=max_length)["input_ids"]
        return {path.stat().st_ino for path in tmp_path.rglob("*.ids")}

    assert ids(tokenizer, texts, 9) == ids(tokenizer, list(texts), 9)
    ids(tokenizer, texts, 8)
    ids(tokenizer, [*texts[:-1], "A film"], 9)
    assert len(ids(tiny_tokenizer("gpt2"), texts, 9)) == 4


@pytest.mark.parametrize(
    ("header", "delimiter", "expected"),
    [
        ("id,Stars,What they said\n", ",", ("What they said", "Stars")),
        ("id;2024;no\n", ";", ("no", "2024")),
        ("", "@", (2, 1)),
    ],
)
def test_init_writes_a_recipe_that_reads_the_file(tmp_path, base_model, header, delimiter, expected):
    rows = sorted((label, text.replace(",", "")) for text, label in review_rows())
    file = tmp_path / "My Reviews #1.txt"
    file.write_text(header + "".join(delimiter.join([str(n), *row]) + "\n" for n, row in enumerate(rows)))
    out = tmp_path / "recipes" / "recipe.yaml"
    tunedock("init", file, "--out", out)
    recipe = load_recipe(out)
    assert (recipe.name, recipe.data.train, (recipe.data.text, recipe.data.label)) == ("my-reviews-1", file, expected)
    assert "rows: 180\n" in tunedock("check", out, "--set", f"base_model={base_model}")
    assert "already exists" in refusal("init", file, "--out", out)


def test_a_text_cannot_leave_its_comment_in_a_recipe(tmp_path):
    rows = [(f"Schön\nrevision: x\u2028revision: y {n}", f"a\n{n % 2}: b") for n in range(8)]
    tunedock("init", write_csv(tmp_path / "rows.csv", rows), "--out", tmp_path / "recipe.yaml")
    recipe = load_recipe(tmp_path / "recipe.yaml")
    assert (recipe.revision, recipe.base_model) == (None, "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2")


def test_init_asks_when_no_column_looks_like_labels(tmp_path):
    file = write_csv(tmp_path / "rows.csv", [(n, f"a text {n}") for n in range(30)], ("id", "body"))
    assert "--label" in refusal("init", file, "--out", tmp_path / "recipe.yaml")
    assert not (tmp_path / "recipe.yaml").exists()
