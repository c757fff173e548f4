import subprocess
import sys

from tests.support.mocks import write_release
from tests.support.models import ROOT


def test_the_comment_has_each_changed_release_and_keeps_text_as_text(tmp_path):
    def commit():
        for command in (["add", "."], ["-c", "user.name=t", "-c", "user.email=t@example.org", "commit", "-qm", "x"]):
            subprocess.run(["git", *command], cwd=tmp_path, check=True)

    subprocess.run(["git", "init", "-q"], cwd=tmp_path, check=True)
    for name in ("changed", "removed", "untouched"):
        write_release(tmp_path, name)
    commit()
    write_release(tmp_path, "changed", "b", scores={"accuracy": 0.85})
    write_release(tmp_path, "added", "c", scores={"<b>f1</b>": 0.5})
    (tmp_path / "releases/removed.json").unlink()
    (tmp_path / "other.json").write_text("[]")
    (tmp_path / "preview.txt").write_text("a long diff\n" * 20_000 + "</pre> 1 to update")
    commit()

    command = [sys.executable, ROOT / "scripts/preview_comment.py", "HEAD^", "preview.txt"]
    comment = subprocess.check_output(command, cwd=tmp_path, text=True)
    assert "<td>accuracy</td><td>0.9000</td><td>0.8500</td><td>-0.0500</td>" in comment
    assert [name in comment for name in ("added", "removed", "untouched", "other.json")] == [True, True, False, False]
    assert "<b>" not in comment and comment.count("</pre>") == 1 and "1 to update" in comment and len(comment) < 65_536
