"""An answer's tokens as the deltas that a caller gets, and when it ends. Both engines use this."""

from collections.abc import Collection

from tunedock_serving.engine.detokenizer import Detokenizer
from tunedock_serving.protocol import Result


class Output:
    def __init__(self, prompt: list[int], max_tokens: int, end_ids: Collection[int], detokenizer: Detokenizer) -> None:
        self.prompt, self.max_tokens, self.end_ids = prompt, max_tokens, end_ids
        self._detokenizer, self._count = detokenizer, 0

    def add(self, token: int) -> Result:
        """The text that is now certain, and in the end why the answer ended and the usage."""
        self._count += 1
        text, stopped = ("", True) if token in self.end_ids else self._detokenizer.step(token)
        if not stopped and self._count < self.max_tokens:
            return {"text": text}
        return self.finish("stop" if stopped else "length", text)

    def finish(self, reason: str, text: str = "") -> Result:
        return {
            "text": text + self._detokenizer.held,
            "finish_reason": reason,
            "prompt_tokens": len(self.prompt),
            "completion_tokens": self._count,
        }
