"""Small files that stand for huge ones are refused quickly, in little memory."""

import gzip
import json
import resource
import subprocess
import zipfile

import openpyxl
import pytest

from tests.support.commands import TUNEDOCK, tunedock, write_recipe

ROWS = b"text,label\n" + b"good,yes\nbad,no\n" * 4


def capped_refusal(*arguments):
    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))
        resource.setrlimit(resource.RLIMIT_CPU, (20, 20))

    result = subprocess.run([TUNEDOCK, *arguments], preexec_fn=cap, capture_output=True, text=True)
    assert result.returncode == 1 and "Traceback" not in result.stderr
    return result.stderr


LAUGHS = "a0: &a0 [x, x, x, x]\n" + "".join(f"a{at + 1}: &a{at + 1} [{f'*a{at}, ' * 9}]\n" for at in range(12))
MERGES = "a0: &a0 {x: 1}\n" + "".join(f"a{at + 1}: &a{at + 1} {{<<: [{f'*a{at}, ' * 30}]}}\n" for at in range(8))


@pytest.mark.parametrize(
    ("more", "cause"),
    [
        pytest.param(LAUGHS, "aliases", id="aliases"),
        pytest.param(MERGES, "aliases", id="merges"),
        pytest.param("a: " + "[" * 50_000, "nested over 20", id="deep"),
        pytest.param("a: &a [*a]", "refers to itself", id="circular"),
        pytest.param("# " + "x" * 2**20, "512 KiB", id="large"),
    ],
)
def test_a_recipe_past_the_limits(tmp_path, more, cause):
    recipe = write_recipe(tmp_path)
    recipe.write_text(recipe.read_text() + more)
    assert cause in capped_refusal("check", recipe)


def _gzip(path):
    path.write_bytes(gzip.compress(ROWS) + gzip.compress(b"a,b\n" * 2**22) * 1000)


def _zip(path):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=6) as archive:
        archive.writestr("rows.csv", ROWS + bytes(2**27))


def _workbook(path):
    openpyxl.Workbook().save(path)
    with zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/sharedStrings.xml", b"<sst>" + b"<si><t>a</t></si>" * 2**23 + b"</sst>")


@pytest.mark.parametrize("write", [_gzip, _zip, _workbook])
def test_a_file_that_expands_enormously(tmp_path, write):
    write(file := tmp_path / "rows")
    assert "times its size" in capped_refusal("check", write_recipe(tmp_path, data={"train": file}))


@pytest.mark.parametrize("depth", [200, 100_000])
def test_json_that_is_nested_too_deeply(tmp_path, depth):
    row = '{"text": "good", "label": "yes", "more": ' + "[" * depth + "]" * depth + "}\n"
    (file := tmp_path / "rows.jsonl").write_text(row * 3)
    assert "nested over 100" in capped_refusal("check", write_recipe(tmp_path, data={"train": file}))


def test_rows_that_all_repeat_a_long_text_and_a_recipe_with_an_alias_are_read(tmp_path):
    shared = " ".join(f"rule {number * 7919 % 1009}" for number in range(800))
    rows = ({"text": f"message {at}", "label": "ab"[at % 2], "system": shared} for at in range(12_000))
    content = "".join(json.dumps(row) + "\n" for row in rows).encode()
    assert len(content) > 2**26
    (tmp_path / "rows.jsonl.gz").write_bytes(gzip.compress(content, 6))
    recipe = "{name: a, task: classification, base_model: ., data: {train: &rows rows.jsonl.gz, test: *rows}}"
    (tmp_path / "recipe.yaml").write_text(recipe)
    assert json.loads(tunedock("check", tmp_path / "recipe.yaml", "--json"))["rows"] == 12_000
