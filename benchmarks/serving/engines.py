"""The two engines on one generator: whether their greedy answers agree, and what the gateway costs vLLM.

    tests/support/offline.sh python -m benchmarks.serving.engines RELEASE ROWS [--gpus N]

ROWS are JSON Lines with a `text`. Both engines run in float32.
"""

import argparse
import json
import statistics
import tempfile
from pathlib import Path

import aiohttp
import psutil

from benchmarks.serving import servers
from benchmarks.serving.load import run_load
from tunedock_serving.archive import MODEL_FOLDER, unpack
from tunedock_serving.predictors.loading import load_tokenizer
from tunedock_serving.vllm.process import ADAPTER, BASE

CLIENTS, TOKENS, ROUNDS = 16, 32, 3


def answers(url: str, texts: list[str]) -> list[str]:
    async def ask(session, text):
        async with session.post(f"{url}/score", json={"text": text, "max_token_number": 100}) as response:
            return (await response.json())["result"]

    return run_load(ask, texts, CLIENTS).answers


def rate(url: str, model: str, prompts: list[str], socket: Path | None = None) -> float:
    """Tokens a second, streamed."""

    async def ask(session, prompt):
        body = {"model": model, "prompt": prompt, "max_tokens": TOKENS, "temperature": 0}
        body |= {"stream": True, "stream_options": {"include_usage": True}}
        async with session.post(f"{url}/v1/completions", json=body) as response:
            *_, last = [line async for line in response.content if line.startswith(b"data: {")]
        return json.loads(last[6:])["usage"]["completion_tokens"]

    load = run_load(ask, prompts, CLIENTS, socket and (lambda: aiohttp.UnixConnector(str(socket))))
    return sum(load.answers) / load.seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("release", type=Path)
    parser.add_argument("rows", type=Path)
    parser.add_argument("--gpus", default="1")
    parser.add_argument("--no-rate", action="store_true")
    arguments = parser.parse_args()
    texts = [json.loads(line)["text"] for line in arguments.rows.read_bytes().splitlines()]
    with tempfile.TemporaryDirectory() as scratch:
        archive = unpack(arguments.release, Path(scratch))
        tokenizer = load_tokenizer(archive.folder / MODEL_FOLDER)
    options = "--precision=float32", "--threads=1"
    with servers.tunedock(arguments.release, "--engine=embedded", *options) as server:
        expected = answers(server.url, texts[:CLIENTS])
    with servers.tunedock(arguments.release, "--engine=vllm", f"--gpus={arguments.gpus}", *options) as server:
        same = sum(map(str.__eq__, answers(server.url, texts[:CLIENTS]), expected, strict=True))
        print(f"{same} of {CLIENTS} answers are the same; ready in {server.start_seconds:.0f} s", flush=True)
        if arguments.no_rate:
            return
        chats = ([{"role": "user", "content": text}] for text in texts[CLIENTS : 2 * CLIENTS])
        prompts = [tokenizer.apply_chat_template(each, tokenize=False, add_generation_prompt=True) for each in chats]
        socket = Path(psutil.Process(server.pid).children()[-1].cwd(), "vllm")
        alone = "http://vllm", ADAPTER if archive.manifest.base_digest else BASE, prompts, socket
        rate(*alone)  # From here on, both find the prompts in its prefix cache.
        pairs = [(rate(*alone), rate(server.url, "model", prompts)) for _ in range(ROUNDS)]
        direct, behind = map(statistics.median, zip(*pairs, strict=True))
        print(f"tokens/s: {direct:.1f} alone, {behind:.1f} through the gateway ({behind / direct:.1%})")


if __name__ == "__main__":
    main()
