"""Base classes for what people write and what tunedock stores, with errors that name the key and the fix."""

import difflib
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, StringConstraints, ValidationError, model_validator

from tunedock.errors import UserError
from tunedock.files import replacing


def check_name(name: str) -> str:
    """A model's name ends up in URLs, file names and Kubernetes objects, so it has to suit all three."""
    if not re.fullmatch(r"[a-z]([a-z0-9-]{0,38}[a-z0-9])?", name):
        raise ValueError(
            f"{name!r} cannot be a name: use up to 40 lowercase letters, digits and inner hyphens, "
            "starting with a letter, such as 'tweet-sentiment'"
        )
    return name


Name = Annotated[str, AfterValidator(check_name)]
DIGEST = "[0-9a-f]{64}"
Digest = Annotated[str, StringConstraints(pattern=f"^{DIGEST}$")]


class Schema(BaseModel):
    """An immutable record in which an unknown key is an error."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True)

    @classmethod
    def parse(cls, values: object, source: object) -> Self:
        """Validates `values`; `source` says in the error where they came from."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            problems = "".join(f"\n  {_describe(problem)}" for problem in error.errors())
            raise UserError(f"{source} is not valid:{problems}") from None

    @model_validator(mode="before")
    @classmethod
    def _explain_unknown_keys(cls, values: Any) -> Any:
        if isinstance(values, dict):
            known = [field.alias or name for name, field in cls.model_fields.items()]
            for key in values:
                if key not in known:
                    close = difflib.get_close_matches(str(key).strip().lower(), known, n=1)
                    hint = f"Did you mean {close[0]!r}? " if close else ""
                    raise ValueError(f"unknown key {key!r}. {hint}The keys here are: {', '.join(known)}")
        return values


class Stored(Schema):
    """A JSON file that outlives the version that wrote it."""

    NEWEST_FORMAT: ClassVar[int] = 4

    format: int = NEWEST_FORMAT
    """Each format adds only keys with defaults, so files of an earlier one are read as they are."""

    @classmethod
    def from_json(cls, content: bytes, source: object) -> Self:
        try:
            values = json.loads(content)
        except ValueError as error:
            raise UserError(f"{source} is not JSON ({error}). Restore the file that tunedock wrote.") from None
        found = values.get("format") if isinstance(values, dict) else None
        if isinstance(found, int) and found > cls.NEWEST_FORMAT:
            raise UserError(
                f"{source} has format {found}, and this tunedock reads formats up to {cls.NEWEST_FORMAT}. "
                "Upgrade tunedock."
            )
        return cls.parse(values, source)

    @classmethod
    def read(cls, path: Path) -> Self:
        return cls.from_json(path.read_bytes(), path)

    def write(self, path: Path) -> None:
        with replacing(path) as partial:
            partial.write_text(self.model_dump_json(indent=2) + "\n", encoding="utf-8")


def _describe(problem: Mapping[str, Any]) -> str:
    key = ".".join(str(part) for part in problem["loc"] if part != "[key]")
    match problem["type"]:
        case "value_error":
            message = str(problem["ctx"]["error"])
        case "missing":
            message = "this key is required; add it"
        case "model_type" | "dict_type":
            message = f"expected keys with values (key: value), got {problem['input']!r:.80}"
        case _:
            message = f"{problem['msg']}, got {problem['input']!r:.80}"
    return f"{key}: {message}" if key else message
