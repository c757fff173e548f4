"""python -m benchmarks.serving.extraction RELEASE ROWS scores a served model through OpenAI's client, with no options.

ROWS are JSON Lines with a `text` and an `answer`.
"""

import json
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import openai

from benchmarks.serving import servers
from tunedock_training.evidence.answers import AnswerScores


def main(release: Path, file: Path) -> None:
    rows = [json.loads(line) for line in file.read_bytes().splitlines()]
    with servers.tunedock(release) as server, ThreadPoolExecutor(16) as pool:
        client = openai.OpenAI(base_url=f"{server.url}/v1", api_key="none", http_client=httpx.Client(trust_env=False))

        def ask(row: dict) -> str:
            answer = client.chat.completions.create(model="model", messages=[{"role": "user", "content": row["text"]}])
            return answer.choices[0].message.content

        scores = AnswerScores([row["answer"] for row in rows], list(pool.map(ask, rows))).scores()
        print(len(rows), httpx.get(f"{server.url}/readyz", trust_env=False).json()["precision"], scores)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
