import json
import zipfile

import pytest

from tests.support.commands import archive_of, edited_archive, release_with
from tunedock.errors import UserError
from tunedock_serving.archive import unpack


def test_no_code_is_taken_out_of_an_archive(release, tmp_path):
    changed = release_with(release, edited_archive(release, {"../escaped.py": "", "torch.py": ""}), tmp_path / "in")
    unpack(changed, tmp_path / "out" / "model")
    assert {path.suffix for path in (tmp_path / "out").rglob("*") if path.is_file()} == {".json", ".safetensors"}


@pytest.mark.parametrize("name", ["model/../../escaped.json", "model/pytorch_model.bin", "model/custom.py"])
def test_a_model_with_a_stray_file_is_refused(release, tmp_path, name):
    with pytest.raises(UserError, match="no part of a model"):
        unpack(release_with(release, edited_archive(release, {name: ""}), tmp_path), tmp_path / "out")


def test_another_digest_is_refused(release, tmp_path):
    with pytest.raises(UserError, match="should be 0000"):
        unpack(archive_of(release), tmp_path, "0" * 64)


def test_a_newer_format_is_refused(release, tmp_path):
    content = edited_archive(release, {"tunedock.json": json.dumps({"format": 99})})
    with pytest.raises(UserError, match="Upgrade tunedock"):
        unpack(release_with(release, content, tmp_path), tmp_path / "out")


def test_a_zip_bomb_is_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "bomb.mar", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("tunedock.json", bytes(2**24))
    with pytest.raises(UserError, match="ten times its size"):
        unpack(tmp_path / "bomb.mar", tmp_path / "out")
