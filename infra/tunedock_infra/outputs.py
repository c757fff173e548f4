"""The command that a stack gives for trying a model from a laptop."""

import shlex

_LOCAL_PORT = 18080


def try_command(kubectl: str, stack: str, namespace: str, model: str) -> str:
    """The key goes from the stack to curl through a pipe, so it shows in no output, history or process list."""
    forward = f"{kubectl} --namespace {namespace} port-forward service/{model} {_LOCAL_PORT}:80 >/dev/null"
    key = f"pulumi stack output api_key --show-secrets --stack {shlex.quote(stack)}"
    request = (
        "curl --silent --fail-with-body --retry 10 --retry-connrefused --retry-delay 1 --header @- "
        f"""--data '{{"text": "The movie was so good"}}' http://127.0.0.1:{_LOCAL_PORT}/predictions/{model}"""
    )
    return f"({forward} & trap \"kill $!\" EXIT; {key} | sed 's/^/Authorization: Bearer /' | {request})"
