"""A few lines of YAML with aliases can stand for billions of values."""

from itertools import chain
from typing import Any

import yaml

MOST_BYTES = 2**19
MOST_DEPTH = 20
_MOST_VALUES = 50_000
_MOST_CHARACTERS = 2**22


class TooLargeError(yaml.YAMLError):
    """Its message follows the name of what was read."""


class Bounded(yaml.composer.Composer):
    """For a loader. It measures the document with each alias written out, before any value is made."""

    _depth = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        self._depth += 1
        _check_depth(self._depth)
        node = super().compose_node(parent, index)
        self._depth -= 1
        return node

    def compose_document(self) -> Any:
        root = super().compose_document()
        pending: list[tuple[Any, int]] = [(root, 1)]
        values = characters = 0
        while pending:
            node, depth = pending.pop()
            _check_depth(depth)
            if isinstance(node, yaml.ScalarNode):
                characters += len(node.value)
            else:
                items = node.value if isinstance(node, yaml.SequenceNode) else [*chain(*node.value)]
                pending += [(item, depth + 1) for item in items]
                values += len(items)
            if values > _MOST_VALUES or characters > _MOST_CHARACTERS:
                raise TooLargeError(
                    f"has over {_MOST_VALUES:,} values or {_MOST_CHARACTERS:,} characters with its YAML aliases "
                    "written out, which is the limit. Remove some."
                )
        return root


def _check_depth(depth: int) -> None:
    if depth > MOST_DEPTH:
        raise TooLargeError(
            f"is nested over {MOST_DEPTH} levels deep, or has a YAML anchor that refers to itself. Write its value out "
            "more simply."
        )
