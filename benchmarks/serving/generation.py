"""A generator's rate over HTTP, beside OpenVINO GenAI in process and llama.cpp's server, both with 8-bit weights.

    python -m benchmarks.serving.generation RELEASE TWEETS
    python -m benchmarks.serving.generation RELEASE ROWS --records

RELEASE is a merged model of the SmolLM2 family. With --records, it answers the `text` of each of the JSON Lines.
"""

import argparse
import json
import tempfile
from pathlib import Path

from benchmarks.serving import genai_peer, servers
from benchmarks.serving.encoders import read_texts
from benchmarks.serving.gguf_file import write_q8_gguf
from benchmarks.serving.load import run_load
from tunedock_serving.archive import MODEL_FOLDER, unpack
from tunedock_serving.predictors.loading import load_tokenizer
from tunedock_training.evidence.answers import AnswerScores

CLIENTS = 16


def stories(tweets: list[str]) -> dict:
    """By name: pairs of a chat and its most tokens, and how many clients send them."""

    def chat(tweet: str, *before: dict) -> list[dict]:
        return [*before, {"role": "user", "content": f"Write a long story about this: {tweet}"}]

    system = {"role": "system", "content": "Keep these posts in mind.\n" + "\n".join(tweets[100:130])}
    return {
        "one caller": ([(chat(each), 64) for each in tweets[:3]], 1),
        "16 callers": ([(chat(each), 16 << at % 3) for at, each in enumerate(tweets[4:36])], CLIENTS),
        "shared prompt": ([(chat(each, system), 8) for each in tweets[52:68]], CLIENTS),
    }


def records(texts: list[str]) -> dict:
    items = [([{"role": "user", "content": text}], 200) for text in texts]
    return {"one caller": (items[:12], 1), "16 callers": (items[12:60], CLIENTS)}


def over_http(url: str, items: list, clients: int) -> dict:
    async def ask(session, item):
        body = {"messages": item[0], "max_tokens": item[1], "temperature": 0}
        async with session.post(f"{url}/v1/chat/completions", json=body) as response:
            answer = await response.json()
        return answer["usage"]["completion_tokens"], answer["choices"][0]["message"]["content"]

    load = run_load(ask, items, clients)
    counts, texts = zip(*load.answers, strict=True)
    return {"seconds": load.seconds, "tokens": sum(counts), "texts": texts}


def report(server: str, results: dict, expected: dict[str, str], workloads: dict) -> None:
    for name, found in results.items():
        row = {"server": server, "workload": name, "tokens_per_s": round(found["tokens"] / found["seconds"], 1)}
        if expected:
            answers = [expected[chat[0]["content"]] for chat, _ in workloads[name][0]]
            row["records_per_s"] = round(len(answers) / found["seconds"], 2)
            row["field_f1"] = round(AnswerScores(answers, found["texts"]).scores()["field_f1"], 3)
        print(json.dumps(row | {key: found[key] for key in found.keys() & {"settings"}}), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("release", type=Path)
    parser.add_argument("file", type=Path)
    parser.add_argument("--records", action="store_true")
    parser.add_argument("--only", default="tunedock,OpenVINO GenAI,llama.cpp", help="servers, separated by commas")
    arguments = parser.parse_args()
    rows = map(json.loads, arguments.file.read_bytes().splitlines()) if arguments.records else ()
    expected = {row["text"]: row["answer"] for row in rows}
    texts = list(expected) or read_texts(arguments.file)
    workloads = records(texts) if expected else stories(texts)
    warm_up = [([{"role": "user", "content": text}], 4) for text in texts[-CLIENTS:]]

    with tempfile.TemporaryDirectory() as scratch:
        archive = unpack(arguments.release, Path(scratch))
        folder = archive.folder / MODEL_FOLDER
        tokenizer = load_tokenizer(folder)

        def rendered(items: list) -> list:
            return [
                (tokenizer.apply_chat_template(chat, tokenize=False, add_generation_prompt=True), most)
                for chat, most in items
            ]

        for name in arguments.only.split(","):
            if name == "OpenVINO GenAI":
                prompts = {key: (rendered(items), clients) for key, (items, clients) in workloads.items()}
                results = genai_peer.time_workloads(folder, servers.TOOLS / archive.digest, rendered(warm_up), prompts)
            else:
                with (
                    servers.llama_cpp(write_q8_gguf(folder, Path(scratch, "gguf")), CLIENTS)
                    if name == "llama.cpp"
                    else servers.tunedock(arguments.release, *name.split()[1:])
                ) as server:
                    over_http(server.url, warm_up, CLIENTS)
                    results = {key: over_http(server.url, *each) for key, each in workloads.items()}
            report(name, results, expected, workloads)


if __name__ == "__main__":
    main()
