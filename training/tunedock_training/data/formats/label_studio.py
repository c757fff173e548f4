"""Label Studio's full JSON export, in which a task holds its data and any number of annotations."""

from collections.abc import Iterator
from typing import Any


def flattened(record: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """A task gives a row for each different annotation, with a column for each question. Other records pass."""
    if not isinstance(record.get("data"), dict) or not isinstance(record.get("annotations"), list):
        yield record
        return
    made = [each for each in record["annotations"] if isinstance(each, dict) and not each.get("was_cancelled")]
    answers = [_answers(each) for each in [each for each in made if each.get("ground_truth")] or made]
    for answer in [each for at, each in enumerate(answers) if each not in answers[:at]] or [{}]:
        yield record["data"] | answer


def _answers(annotation: dict[str, Any]) -> dict[str, Any]:
    found = {}
    for result in annotation.get("result") or []:
        match result:
            # A choice with a `start` is about a span, and not about the whole text.
            case {"value": {"start": _}}:
                pass
            case {"value": {"choices": answer} | {"rating": answer}}:
                found[str(result.get("from_name", "label"))] = answer
            case {"value": {"taxonomy": list() as paths}}:
                found[str(result.get("from_name", "label"))] = ["/".join(map(str, path)) for path in paths]
    return found
