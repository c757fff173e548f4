import json
import subprocess
import sys

import pytest

from tests.support.commands import TUNEDOCK, refusal, write_recipe
from tunedock.errors import UserError
from tunedock.files import replacing
from tunedock.release import Release


def test_json_is_all_that_is_on_standard_output(tmp_path, base_model):
    (tmp_path / "rows.csv").write_text("text,label\na,x\nb,y\nb,y\nc,\n")
    recipe = write_recipe(tmp_path, base_model, data={"train": "rows.csv"})
    result = subprocess.run([TUNEDOCK, "check", recipe, "--json"], capture_output=True, text=True, check=True)
    report = json.loads(result.stdout)
    assert (report["rows"], report["labels"], report["skipped_lines"]) == (3, {"x": 1, "y": 2}, [5])
    assert "line 5" in result.stderr


def test_a_missing_file_is_one_line(tmp_path):
    assert refusal("train", tmp_path / "none.yaml") == f"error: {tmp_path}/none.yaml: No such file or directory.\n"


def test_check_loads_no_model_library(tmp_path, base_model):
    script = "import sys; from tunedock.cli import main; main(sys.argv[1:]); assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", script, "check", write_recipe(tmp_path, base_model)], check=True)


def test_a_missing_extra_says_how_to_get_it(monkeypatch):
    monkeypatch.delitem(sys.modules, "tunedock_serving.server", raising=False)
    monkeypatch.setitem(sys.modules, "uvloop", None)
    assert "pip install -c constraints.txt '.[serve]'" in refusal("serve", "any.mar")


def test_a_failed_write_leaves_the_earlier_file(tmp_path):
    path = tmp_path / "file"
    path.write_text("earlier")
    with pytest.raises(OSError, match="disk full"), replacing(path) as partial:
        partial.write_text("half")
        raise OSError("disk full")
    assert [(each.name, each.read_text()) for each in tmp_path.iterdir()] == [("file", "earlier")]


def test_a_newer_format_asks_for_an_upgrade():
    with pytest.raises(UserError, match=r"format 99.*Upgrade tunedock"):
        Release.from_json(b'{"format": 99, "novelty": true}', "release.json")
