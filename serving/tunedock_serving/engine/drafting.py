"""Prompt lookup: where an answer seems to be copying earlier text, the rest of that text is a draft to verify."""

from typing import Any

import numpy as np

from tunedock_serving.engine.prefix_cache import Ids

_LONGEST_MATCH = 4
_MOST_CREDIT = 4


def word_keys(tokenizer: Any, size: int) -> Ids:
    """A key for each token id. It ignores a leading space, which a copied value loses after its opening quote."""
    keys: dict[str, int] = {}
    table = np.arange(max(size, len(tokenizer)))
    for token, number in tokenizer.get_vocab().items():
        table[number] = keys.setdefault(token.lstrip("Ġ▁") or token, number)
    return table


class Drafter:
    def __init__(self, keys: Ids, *, expects_copies: bool) -> None:
        self._keys, self._expects_copies = keys, expects_copies
        self._credit = 1
        """While drafts are accepted, one matching token is reason enough for the next."""

    def propose(self, ids: Ids, most: int) -> list[int]:
        keys = self._keys[ids]
        ends, matched = np.flatnonzero(keys[:-1] == keys[-1]), 1
        while matched < min(_LONGEST_MATCH, len(keys)):
            if not len(longer := ends[(ends >= matched) & (keys[ends - matched] == keys[-1 - matched])]):
                break
            ends, matched = longer, matched + 1
        if not len(ends) or (matched == 1 and self._credit <= 0 and not self._expects_copies):
            return []
        draft: list[int] = ids[ends[-1] + 1 :][: min(most, 1 + 2 * matched)].tolist()
        return draft

    def learn(self, accepted: int) -> None:
        self._credit = min(_MOST_CREDIT, max(0, self._credit + (accepted or -1)))
