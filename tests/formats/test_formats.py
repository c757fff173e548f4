"""Each folder here was written by the version that introduced its format, and is never to be written again.

The models are tiny and random, and were trained on recipes/reviews.csv.
"""

import json
from pathlib import Path

import pytest

from tests.support.commands import package, tunedock
from tunedock.release import Release
from tunedock.runs import Run
from tunedock.schema import Stored
from tunedock_training.runs.opening import open_predictor

HERE = Path(__file__).parent
RELEASES = sorted(HERE.glob("*/*.json"))


def test_every_format_has_its_files():
    assert {int(path.parent.name) for path in RELEASES} == set(range(1, Stored.NEWEST_FORMAT + 1))


@pytest.mark.parametrize("release_file", RELEASES, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_a_stored_run_archive_and_release_open_whole(release_file, tmp_path, monkeypatch):
    monkeypatch.chdir(release_file.parent)
    release, run = Release.read(release_file), release_file.with_suffix("")
    assert release.model_dump(mode="json", exclude_unset=True) == json.loads(release_file.read_text())
    with open_predictor(str(release_file), precision="float32") as stored:
        assert stored.probe_gap() < 1e-4
    for variant in (name for name, found in release.variants.items() if found.passed):
        assert variant in stored.manifest.variants
    if not Run(run).record().trained_on_validation:
        scores = json.loads(tunedock("evaluate", run, next(run.glob("validation.*")), "--json"))
        assert {name: scores[name] for name in release.scores} == pytest.approx(release.scores, rel=1e-3)
    scores = Release.read(package(run, tmp_path)).scores
    assert {name: scores[name] for name in release.scores} == pytest.approx(release.scores, rel=1e-3)
