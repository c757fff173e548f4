"""The table of keys in docs/recipes.md is the recipe's own description of itself.

After changing a key, run `python -m tests.shared.test_recipe_docs` to write it again.
"""

import json
import re
from pathlib import Path

from pydantic import BaseModel

from tunedock.recipe import Recipe

PAGE = Path(__file__).parents[2] / "docs" / "recipes.md"


def table_rows(model, prefix=""):
    for name, field in model.model_fields.items():
        if isinstance(field.annotation, type) and issubclass(field.annotation, BaseModel):
            yield from table_rows(field.annotation, f"{prefix}{name}.")
        else:
            unset = field.default in (None, {}, [])
            default = "required" if field.is_required() else "" if unset else f"`{json.dumps(field.default)}`"
            meaning = " ".join(field.description.split()).replace("|", "\\|")
            yield f"| `{prefix}{field.alias or name}` | {default.replace(chr(34), '')} | {meaning} |\n"


def current_page():
    section = "## Keys\n\n| Key | Default | Meaning |\n|---|---|---|\n" + "".join(table_rows(Recipe)) + "\n"
    page, count = re.subn(r"## Keys\n.*?(?=^## )", lambda _: section, PAGE.read_text(), flags=re.DOTALL | re.MULTILINE)
    assert count == 1
    return page


def test_the_table_of_keys_is_current():
    assert PAGE.read_text() == current_page(), __doc__


if __name__ == "__main__":
    PAGE.write_text(current_page())
