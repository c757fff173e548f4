ANSWERS = {}


def created(kind, name, state):
    if kind.endswith(":ApiKey"):
        state["key"] = "generated-key"
    return name, state
