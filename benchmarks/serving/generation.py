"""Tokens a second and time to the first token, for a release of SmolLM2.

    python -m benchmarks.serving.generation RELEASE TWEETS

Each request asks for a greedy story about one of the tweets, of at most 8, 16, 32 or 64 tokens in turn.
"""

import argparse
import json
import statistics
import tempfile
import time
from pathlib import Path

from benchmarks.serving import servers
from benchmarks.serving.encoders import read_texts
from benchmarks.serving.gguf_file import write_gguf
from benchmarks.serving.load import run_load
from tunedock.release import Release
from tunedock_training.models.base_model import fetch_base_model

CLIENTS = 16
PROMPT = "<|im_start|>user\nWrite a long story about this: {}<|im_end|>\n<|im_start|>assistant\n"


def asker(name: str, url: str):
    async def ask(session, item):
        """The number of tokens, the seconds to the first, and the text."""
        (prompt, tokens), started = item, time.perf_counter()
        if name == "generate":
            async with session.post(
                f"{url}/predictions/model", json={"text": prompt, "max_tokens": tokens}
            ) as response:
                answer = json.loads(await response.read())
            return answer["tokens"], time.perf_counter() - started, answer["text"]
        body = {
            "prompt": prompt,
            "max_tokens": tokens,
            "temperature": 0,
            "stream": True,
            "stream_options": {"include_usage": True},
        }
        first, text = None, ""
        # llama.cpp drops a connection after a stream without saying so.
        async with session.post(f"{url}/v1/completions", json=body, headers={"Connection": "close"}) as response:
            async for line in response.content:
                if line.startswith(b"data: {"):
                    event, first = json.loads(line[6:]), first or time.perf_counter() - started
                    text += "".join(choice["text"] for choice in event["choices"])
        return event["usage"]["completion_tokens"], first, text

    return ask


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("release", type=Path)
    parser.add_argument("tweets", type=Path)
    parser.add_argument("--requests", type=int, default=64)
    parser.add_argument("--only", help="the servers to run, separated by commas")
    arguments = parser.parse_args()
    release = Release.read(arguments.release)
    folder = fetch_base_model(release.base_model, release.base_revision).folder
    items = [(PROMPT.format(text), 8 << at % 4) for at, text in enumerate(read_texts(arguments.tweets))]
    crowd, alone = items[: arguments.requests], [(prompt, 48) for prompt, _ in items[-3:]]

    reference = None
    with tempfile.TemporaryDirectory() as scratch:
        contenders = {
            "generate": lambda: servers.stock_torchserve(folder, "generation", 1, 1),
            "tunedock float32": lambda: servers.tunedock(arguments.release, "--precision=float32"),
            "tunedock": lambda: servers.tunedock(arguments.release),
            "llama.cpp float32": lambda: servers.llama_cpp(write_gguf(folder, Path(scratch, "a"), "float32"), CLIENTS),
            "llama.cpp bfloat16": lambda: servers.llama_cpp(
                write_gguf(folder, Path(scratch, "b"), "bfloat16"), CLIENTS
            ),
        }
        for name, start in contenders.items():
            if arguments.only and name not in arguments.only.split(","):
                continue
            with start() as server:
                ask = asker(name, server.url)
                run_load(ask, [(prompt, 2) for prompt, _ in items[-3 - CLIENTS : -3]], CLIENTS)
                row = {"server": name}
                # One call at a time has the same rate however many wait, so a shorter run shows it.
                many = crowd[:CLIENTS] if name == "generate" else crowd
                for kind, requests, clients in (("crowd", many, CLIENTS), ("alone", alone, 1)):
                    load = run_load(ask, requests, clients)
                    tokens, firsts, texts = zip(*load.answers, strict=True)
                    row[f"{kind}_tokens_per_s"] = round(sum(tokens) / load.seconds, 1)
                    row[f"{kind}_first_token_ms"] = round(statistics.median(firsts) * 1000)
                reference = reference or texts
                row["same_texts_alone"] = f"{sum(map(str.__eq__, reference, texts, strict=False))} of {len(texts)}"
            print(json.dumps(row), flush=True)


if __name__ == "__main__":
    main()
