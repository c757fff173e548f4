"""The prompts that an embedder puts before queries and documents."""

import re

from tunedock.manifest import Embedding
from tunedock.recipe import Prompts

_DOCUMENT_NAMES = ("document", "passage", "corpus")
_RETRIEVAL = "Represent this sentence for searching relevant passages: "
# Families whose model cards ask for prompts that their files do not declare: the prompts, and if the query's is usual.
_FAMILIES = {
    r"(^|[/_-])e5[_-](small|base|large)(?!.*instruct)": (Prompts(query="query: ", document="passage: "), True),
    r"nomic-embed-text|modernbert-embed": (Prompts(query="search_query: ", document="search_document: "), True),
    r"bge-(small|base|large)-en": (Prompts(query=_RETRIEVAL, document=""), False),
}


def with_prompts(settings: Embedding, known_as: str, asked: Prompts | None) -> Embedding:
    """Those that are asked for come first, then the model's own, and then its family's, found by its name."""
    prompts, default, written = dict(settings.prompts), settings.default_prompt, False
    given = (asked or Prompts()).model_dump(exclude_none=True)
    family = next((found for pattern, found in _FAMILIES.items() if re.search(pattern, known_as.lower())), None)
    if family and not any(prompts.values()):
        prompts |= family[0].model_dump() | {"passage": family[0].document or ""}
        default, written = "query" if family[1] else None, True
    if "query" in given:
        prompts["query"], default = given["query"], "query"
    if "document" in given:
        prompts |= dict.fromkeys({"document", *prompts.keys() & _DOCUMENT_NAMES}, given["document"])
    elif "query" in given:
        prompts.setdefault("document", "")
    documents = sorted((name for name in _DOCUMENT_NAMES if name in prompts), key=lambda name: not prompts[name])
    pair = ("query" if "query" in prompts else None, documents[0] if documents else None)
    changes = {"prompts": dict(sorted(prompts.items())), "default_prompt": default, "written_prompts": written}
    return settings.model_copy(
        update=changes | {"pair_prompts": pair if any(prompts[name] for name in pair if name) else (None, None)}
    )


def describe_prompts(settings: Embedding) -> str | None:
    if not any(settings.prompts.values()):
        return None
    listed = ", ".join(f"{name} ({text!r})" for name, text in settings.prompts.items())
    default = f"{settings.default_prompt!r}" if settings.default_prompt else "no prompt"
    return f"A caller can choose a prompt_name from {listed}. One who names none gets {default}."
