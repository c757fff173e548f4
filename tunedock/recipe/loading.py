"""Reading a recipe from YAML."""

from collections.abc import Hashable, Sequence
from pathlib import Path
from typing import Any

import yaml

from tunedock.errors import UserError
from tunedock.recipe.data import ASSET_PREFIX, COLUMN_KEYS, HUB_PREFIX
from tunedock.recipe.whole import Recipe
from tunedock.yaml_limits import MOST_BYTES, MOST_DEPTH, Bounded, TooLargeError


class _Loader(Bounded, yaml.SafeLoader):
    """Refuses a repeated key, of which YAML libraries silently keep the last."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    problem = f"the key {key.value!r} appears twice; keep one"
                    raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)


# The schema knows each key's type. Left to YAML, the label `no` would be False and the revision `0123456` octal.
for _kind in ("bool", "float", "timestamp"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_kind}", lambda _, node: node.value)


class _Digits(str):
    """An unquoted whole number, which as a column means a position and not a name."""


_Loader.add_constructor("tag:yaml.org,2002:int", lambda _, node: _Digits(node.value))


def load_recipe(path: Path, overrides: Sequence[str] = ()) -> Recipe:
    """Reads a recipe, applies `KEY=VALUE` overrides, and makes its paths absolute."""
    if path.stat().st_size > MOST_BYTES:
        raise UserError(f"{path} is over {MOST_BYTES // 1024} KiB, which is a recipe's limit. Is it a data file?")
    try:
        with path.open("rb") as file:
            values = yaml.load(file, _Loader)
    except TooLargeError as error:
        raise UserError(f"{path} {error}") from None
    except yaml.reader.ReaderError:
        raise UserError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except yaml.YAMLError as error:
        raise UserError(f"{path} is not valid YAML (indent with spaces, and quote odd values): {error}") from None
    if not isinstance(values, dict):
        raise UserError(f"{path} is not a recipe: it needs the keys name, task, base_model and data.")
    for override in overrides:
        _apply(override, values)
    recipe = Recipe.parse(_plain(values), path)

    def locate(relative: str | Path) -> Path:
        return (path.parent / Path(relative).expanduser()).resolve()

    def locate_data(source: Path) -> Path:
        if str(source).startswith(ASSET_PREFIX):
            return source
        if not str(source).startswith(HUB_PREFIX):
            return locate(source)
        name, colon, rest = str(source).removeprefix(HUB_PREFIX).partition(":")
        return Path(f"{HUB_PREFIX}{locate(name)}{colon}{rest}") if name and locate(name).is_dir() else source

    data = recipe.data.model_copy(update={role: locate_data(source) for role, source in recipe.data.files().items()})
    folder = locate(recipe.base_model)
    schema = recipe.generation.schema_file
    located = {
        "data": data,
        "generation": recipe.generation.model_copy(update={"schema_file": schema and locate(schema)}),
    }
    return recipe.model_copy(update=located | {"base_model": str(folder) if folder.is_dir() else recipe.base_model})


def _apply(override: str, values: dict[str, Any]) -> None:
    key, equals, text = override.partition("=")
    if not equals:
        raise UserError(f"--set {override} has no value. Write KEY=VALUE, such as training.epochs=1.")
    # The keys of the search space have dots of their own.
    *sections, last = key.strip().split(".", 2 if key.strip().startswith("search.space.") else -1)
    if len(sections) > MOST_DEPTH:
        raise UserError(f"--set {key[:40]}... has more parts than any key of a recipe. Correct it.")
    for section in sections:
        if values.get(section) is None:
            values[section] = {}
        values = values[section]
        if not isinstance(values, dict):
            raise UserError(f"--set {override}: {section} is a single value, with no keys inside it.")
    try:
        # On its own, a mark such as | or ? is a delimiter, and not the start of some YAML.
        values[last] = text if len(text) == 1 and not text.isalnum() else yaml.load(text, _Loader)
    except TooLargeError as error:
        raise UserError(f"--set {key} {error}") from None
    except yaml.YAMLError:
        values[last] = text


def _plain(values: dict[Any, Any]) -> dict[Any, Any]:
    """Leaves out keys with no value, so that they take their defaults, and settles what unquoted digits mean."""
    plain: dict[Any, Any] = {}
    for key, value in values.items():
        if isinstance(value, dict):
            plain[key] = _plain(value)
        elif isinstance(value, _Digits):
            plain[key] = int(value) if key in COLUMN_KEYS and value.lstrip("-").isdigit() else str(value)
        elif value is not None:
            plain[key] = value
    return plain
