"""Trains on the example reviews, packages, serves, asks about two sentences, and ends."""

import json
import subprocess
import sys
import urllib.request
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
SENTENCES = {"The movie was so good": "positive", "The movie was so bad": "negative"}


def ask(url: str, text: str) -> tuple[str, float]:
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(url, json.dumps({"text": text}).encode(), timeout=60) as response:
        result = json.load(response)["result"]
    return result["label"], result["scores"][result["label"]]


def main() -> int:
    # A folder of its own keeps the demo's release apart from yours.
    folder = ROOT / "runs" / "demo"
    folder.mkdir(parents=True, exist_ok=True)
    command = ["env", "-u", "TUNEDOCK_API_KEYS", str(Path(sys.executable).with_name("tunedock"))]
    command += ["run", str(ROOT / "recipes" / "sentiment.yaml"), "--port", "0"]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) as server:
        try:
            ready = next((line for line in server.stdout or [] if line.startswith("Ready: ")), None)
            if ready is None:
                return 1
            answers = {text: ask(ready.split()[1], text) for text in SENTENCES}
        finally:
            server.terminate()
    print()
    for text, (label, probability) in answers.items():
        print(f"{text!r} is {label} ({probability:.3f})")
    return int(any(answers[text][0] != label for text, label in SENTENCES.items()))


if __name__ == "__main__":
    sys.exit(main())
