"""Values from a user's file, written into a recipe."""

from typing import Any

import yaml


class _OneLineDumper(yaml.SafeDumper):
    def represent_scalar(self, tag: str, value: Any, style: str | None = None) -> yaml.ScalarNode:
        return super().represent_scalar(tag, value, style if value.isprintable() else '"')


def inline_yaml(value: object) -> str:
    """A value on one line, so that no text can leave its key or its comment."""
    options: dict[str, Any] = {"default_flow_style": True, "allow_unicode": True, "sort_keys": False, "width": 10**9}
    return str(yaml.dump([value], Dumper=_OneLineDumper, **options)).strip()[1:-1]
