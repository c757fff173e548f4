"""The table of options in the docs comes from their model. Run this module to write it again."""

import re
from pathlib import Path

from tunedock.server_options import ServerOptions

PAGE = Path(__file__).parents[2] / "docs" / "http-api.md"


def current_page():
    rows = ["| Option | Default | Meaning |", "|---|---|---|"]
    for name, field in ServerOptions.model_fields.items():
        default = "" if field.default is None or field.default is False else f"`{field.default}`"
        rows.append(f"| `--{name.replace('_', '-')}` | {default} | {field.description} |")
    return re.sub(r"(?s)(?<=<!-- options -->\n).*(?=<!-- end -->)", "\n".join(rows) + "\n", PAGE.read_text("utf-8"))


def test_the_options_are_documented_as_they_are():
    assert PAGE.read_text("utf-8") == current_page(), f"Run: python {__file__}"


if __name__ == "__main__":
    PAGE.write_text(current_page(), "utf-8")
