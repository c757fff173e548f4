"""fastText's lines, in which words that start with `__label__` are labels and the rest is the text."""

import re
from collections.abc import Iterator

from tunedock.recipe import Layout
from tunedock_training.data.columns import Row, Wanted, find_columns
from tunedock_training.data.sources import Source

# fastText's own example scripts put a comma after the label.
LABEL = re.compile(r"(?:^|\s+)__label__([^\s,]+)(?:\s*,)?")
_NAMES = ("text", "label")


def rows(source: Source, layout: Layout, wanted: Wanted) -> Iterator[Row]:
    positions = find_columns(source, _NAMES, wanted)
    with source.open_text(layout.encoding) as file:
        for line, raw in enumerate(file, 1):
            if content := raw.lstrip("\ufeff").strip():
                cells = [LABEL.sub("", content).strip(), LABEL.findall(content)]
                yield Row(line, [cells[at] for at in positions], _NAMES, cells)
