"""Time and peak memory of each command and route, for each task, on a small file and a large one.

python -m benchmarks.commands TWEETS [--tasks TASK ...] [--rows N ...]

TWEETS has the columns text and label. An embedder learns to pair the two halves of each text, and a generator to write
the second after the first. Training is held to a fixed number of steps, so that what grows with the file stands out.
"""

import argparse
import csv
import json
import statistics
import tempfile
import time
from itertools import islice
from pathlib import Path

import httpx
import psutil

from benchmarks.measuring import measure
from benchmarks.serving import servers

# Each task's model, and its small and large number of rows.
TASKS = {
    "classification": ("sentence-transformers/all-MiniLM-L6-v2", [300, 30_000]),
    "embedding": ("sentence-transformers/all-MiniLM-L6-v2", [300, 30_000]),
    "generation": ("distilbert/distilgpt2", [30, 3_000]),
}
STEPS, NEW_TOKENS, REPEATS = 30, 16, 5


def row_for(task: str, row: dict[str, str]) -> dict[str, str]:
    words = row["text"].split()
    halves = " ".join(words[: len(words) // 2]), " ".join(words[len(words) // 2 :])
    names = {"embedding": ("text", "pair"), "generation": ("prompt", "answer")}.get(task)
    return dict(zip(names, halves, strict=True)) if names else row


def time_commands(task: str, rows: list[dict[str, str]], folder: Path) -> Path:
    """Returns the release file."""
    (folder / "rows.jsonl").write_text("".join(json.dumps(row_for(task, row)) + "\n" for row in rows))
    recipe = ["recipe.yaml", f"--set=base_model={TASKS[task][0]}", "--set=name=timed", f"--set=training.steps={STEPS}"]
    release, length = "releases/timed.json", [f"--max-tokens={NEW_TOKENS}"] * (task == "generation")
    for command in (
        ["init", "rows.jsonl", f"--task={task}"],
        ["check", *recipe],
        ["train", *recipe, "--out=run"],
        ["tune", *recipe, "--set=search.trials=3", "--out=tuned"],
        ["package", "run"],
        ["evaluate", release, "rows.jsonl"],
        ["predict", release, "rows.jsonl", "--out=answers.jsonl", *length],
        *[["compare", "run", "tuned", "rows.jsonl"]] * (task == "classification"),
    ):
        measure(f"{task}, {len(rows)} rows, {command[0]}", folder, *command)
    return folder / release


def requests_for(task: str, texts: list[str]) -> list[tuple[str, str, object]]:
    """A title, a path and a body: for each route one text, and as many as it takes."""
    requests: list[tuple[str, str, object]] = [("", path, None) for path in ("/readyz", "/metrics", "/docs")]
    if task == "generation":
        short, long = texts[0], " ".join(texts[:20])
        greedy = {"max_tokens": NEW_TOKENS, "temperature": 0}
        return [
            *requests,
            ("1 text", "/predictions/model", {"input": short, "max_token_number": NEW_TOKENS}),
            ("20 texts as one", "/predictions/model", {"input": long, "max_token_number": NEW_TOKENS}),
            ("1 text", "/v1/completions", {"prompt": short, **greedy}),
            ("16 texts", "/v1/completions", {"prompt": texts[:16], **greedy}),
            ("1 text", "/v1/chat/completions", {"messages": [{"role": "user", "content": short}], **greedy}),
            ("20 texts as one", "/v1/chat/completions", {"messages": [{"role": "user", "content": long}], **greedy}),
        ]
    requests.append(("1 text", "/predictions/model", {"text": texts[0]}))
    for some in (texts[:1], texts[:1000]):
        requests.append((f"{len(some)} texts", "/v1/models/model:predict", some))
        if task == "embedding":
            requests.append((f"{len(some)} texts", "/v1/embeddings", {"input": some}))
    return requests


def time_routes(task: str, release: Path, texts: list[str]) -> None:
    with servers.tunedock(release) as server, httpx.Client(base_url=server.url, trust_env=False, timeout=120) as client:
        for title, path, body in requests_for(task, texts):
            times = []
            for _ in range(REPEATS):
                started = time.perf_counter()
                client.request("POST" if body else "GET", path, json=body).raise_for_status()
                times.append(time.perf_counter() - started)
            print(f"{task}, {path} {title}: {statistics.median(times) * 1000:.0f} ms", flush=True)
        gateway = psutil.Process(server.pid)
        memory = sum(each.memory_full_info().pss for each in (gateway, *gateway.children(recursive=True)))
        print(f"{task}, serve: ready in {server.start_seconds:.1f} s, {memory / 2**20:.0f} MB after these", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tweets", type=Path, metavar="TWEETS")
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--rows", type=int, nargs="+", help="in place of each task's own two sizes")
    arguments = parser.parse_args()
    with arguments.tweets.open(encoding="utf-8", newline="") as file:
        rows = list(islice((row for row in csv.DictReader(file) if len(row["text"].split()) > 1), 1_000_000))
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "misspelt.yaml").write_text("{name: timed, tsak: classification}")
        measure("--help", Path(scratch), "--help")
        measure("a recipe's error", Path(scratch), "train", "misspelt.yaml", status=1)
    for task in arguments.tasks:
        counts = arguments.rows or TASKS[task][1]
        for count in counts:
            with tempfile.TemporaryDirectory() as scratch:
                release = time_commands(task, rows[:count], Path(scratch))
                if count == counts[-1]:
                    time_routes(task, release, [row["text"] for row in rows[:1000]])


if __name__ == "__main__":
    main()
