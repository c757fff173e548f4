"""`tunedock new`. tests/cluster/test_own_project.py runs it from an installed package."""

import re
import subprocess

import pytest
from packaging.requirements import Requirement

from tests.support.azure_mocks import filled_in
from tests.support.commands import refusal, tunedock
from tests.support.mocks import deploy, write_release
from tests.support.models import ROOT
from tunedock.recipe import load_recipe
from tunedock_infra.commands.new.pin import pin_of

COMMIT = {"vcs": "git", "commit_id": "a" * 40, "requested_revision": "main"}


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("new") / "our models"
    tunedock("new", folder)
    return folder


@pytest.mark.parametrize("name", ["dev", "prod"])
def test_both_azure_stacks_deploy_under_mocks(project, name):
    write_release(project)
    assert deploy(project, filled_in(name, project), stack_name=name).one("Deployment")


def test_it_has_every_file_that_its_recipe_and_workflows_name(project):
    assert load_recipe(project / "recipes/sentiment.yaml", []).data.train.is_file()
    text = "".join(path.read_text() for path in (project / ".github").rglob("*.yml"))
    named = re.findall(r"uses: \./(\S+)", text) + re.findall(
        r"(?<![\w-])((?:scripts/\S+|constraints.txt|requirements.txt))", text
    )
    assert named and [name for name in named if not (project / name).exists()] == []


def test_git_takes_release_files_and_no_data_or_archive(project):
    subprocess.run(["git", "init", "--quiet"], cwd=project, check=True)
    private = ["runs/sentiment/run.json", "releases/sentiment-0.mar", ".venv/bin/python"]
    command = ["git", "check-ignore", *private, "releases/sentiment.json"]
    assert subprocess.check_output(command, cwd=project, text=True).split() == private


def test_nothing_is_overwritten_and_a_local_install_names_the_line_to_change(tmp_path):
    (tmp_path / ".gitignore").write_text("mine")
    (tmp_path / "README.md").symlink_to(tmp_path / "absent")
    said = tunedock("new", tmp_path)
    assert (tmp_path / ".gitignore").read_text() == "mine" and not (tmp_path / "absent").exists()
    assert said.count("Kept your") == 2 and "Add `/runs/`" in said and (tmp_path / "Pulumi.yaml").is_file()
    assert f"change tunedock's line in {tmp_path / 'requirements.txt'}" in said
    assert Requirement((tmp_path / "requirements.txt").read_text().strip()).url == ROOT.as_uri()
    assert "Wrote 0 files" in tunedock("new", tmp_path)
    assert "is a file" in refusal("new", tmp_path / ".gitignore")


@pytest.mark.parametrize(
    ("origin", "url", "is_local"),
    [
        ({"url": "https://example.org/t.git", "vcs_info": COMMIT}, f"git+https://example.org/t.git@{'a' * 40}", False),
        (
            {"url": "ssh://git@example.org/t", "vcs_info": COMMIT, "subdirectory": "tools"},
            f"git+ssh://git@example.org/t@{'a' * 40}#subdirectory=tools",
            False,
        ),
        ({"url": "file:///t", "vcs_info": COMMIT}, f"git+file:///t@{'a' * 40}", True),
        (
            {"url": "https://example.org/t.whl", "archive_info": {"hashes": {"sha256": "b"}}},
            "https://example.org/t.whl#sha256=b",
            False,
        ),
        ({"url": "file:///gone/a%20b.whl", "archive_info": {}}, "file:///gone/a%20b.whl", True),
    ],
)
def test_the_pin_is_where_it_came_from_at_the_very_commit(origin, url, is_local):
    pin = pin_of(origin)
    assert (Requirement(pin.requirement).url, pin.obstacle is not None) == (url, is_local)
