"""Prints a pull request's comment: how each release file's scores changed since a commit, and Pulumi's preview."""

import argparse
import html
import subprocess
from collections.abc import Iterator
from pathlib import Path

from tunedock.errors import UserError
from tunedock.release import Release

# GitHub takes 65,536 characters in a comment.
_PREVIEW_CHARACTERS = 50_000


def _git(*arguments: str) -> bytes:
    return subprocess.run(["git", *arguments], capture_output=True, check=True).stdout


def _release_at(commit: str, path: str) -> Release | None:
    try:
        return Release.from_json(_git("show", f"{commit}:{path}"), path)
    except subprocess.CalledProcessError, UserError:
        return None


def _rows(base: str) -> Iterator[list[str]]:
    for path in (
        _git("diff", "--name-only", "--no-renames", "-z", base, "HEAD", "--", "*.json").decode().split("\0")[:-1]
    ):
        sides = _release_at(base, path), _release_at("HEAD", path)
        if not any(sides):
            continue
        yield [path, "archive", *(side.digest[:12] if side else "none" for side in sides), ""]
        before, after = (side.scores if side else {} for side in sides)
        for name in before | after:
            change = f"{after[name] - before[name]:+.4f}" if name in before and name in after else ""
            yield ["", name, *(f"{side[name]:.4f}" if name in side else "" for side in (before, after)), change]


def comment(base: str, preview: str) -> str:
    """In HTML with no blank line, inside which nothing from a file can act as Markdown."""

    def row(tag: str, cells: list[str]) -> str:
        return "<tr>" + "".join(f"<{tag}>{html.escape(' '.join(cell.split()))}</{tag}>" for cell in cells) + "</tr>"

    rows = "".join(row("td", cells) for cells in _rows(base))
    header = row("th", ["Release", "", "Before", "After", "Change"])
    table = f"<table>{header}{rows}</table>" if rows else "No release file changes."
    # The summary and any error are at the end.
    shown = html.escape(preview, quote=False)[-_PREVIEW_CHARACTERS:]
    return f"### Models\n\n{table}\n\n### Preview of dev\n\n<pre>{shown}</pre>"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("base", help="the commit to compare HEAD with")
    parser.add_argument("preview", type=Path, help="a file with the output of `pulumi preview`")
    arguments = parser.parse_args()
    print(comment(arguments.base, arguments.preview.read_text(errors="replace")))
