"""python -m benchmarks.large_model FOLDER trains, packages and serves a random bfloat16 model of 1.1 billion weights.

Memory is the peak resident size, mapped files included, and for `serve` summed over its processes.
"""

import json
import sys
from pathlib import Path

import httpx
import psutil
import torch
import transformers

from benchmarks.measuring import measure
from benchmarks.serving import servers
from tunedock.release import Release

_SHAPE = {"hidden_size": 2048, "intermediate_size": 5632, "num_hidden_layers": 21, "num_key_value_heads": 4}


def save_random_model(folder: Path) -> None:
    tokenizer = transformers.AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
    config = transformers.LlamaConfig(**_SHAPE, vocab_size=len(tokenizer))
    transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(folder)
    tokenizer.save_pretrained(folder)


def peak_mb(process: psutil.Process) -> float:
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) / 1024


def main(folder: Path) -> None:
    if not (folder / "base").exists():
        save_random_model(folder / "base")
    weights = sum(path.stat().st_size for path in folder.glob("base/*.safetensors")) / 2**20
    print(f"weights: {weights:.0f} MB; package and serve may take {1.5 * weights + 1024:.0f} MB, and train 6 GB")
    rows = (json.dumps({"text": f"Order {at} left the depot on day {at % 7}. " * 3}) for at in range(36))
    (folder / "rows.jsonl").write_text("\n".join(rows))
    recipe = {"name": "large", "task": "generation", "base_model": "base", "data": {"train": "rows.jsonl"}}
    (folder / "recipe.yaml").write_text(json.dumps(recipe | {"training": {"steps": 1}}))
    measure("train", folder, "train", "recipe.yaml", "--out", "run")
    measure("package", folder, "package", "run")
    release = folder / "releases" / "large.json"
    print(f"archive: {Release.read(release).size / 2**20 / weights:.3f} times the weights")
    with servers.tunedock(release, "--threads=1") as server:
        httpx.post(f"{server.url}/score", json={"text": "Order", "max_token_number": 8}, timeout=600).raise_for_status()
        gateway = psutil.Process(server.pid)
        total = sum(map(peak_mb, [gateway, *gateway.children(recursive=True)]))
        print(f"serve: ready in {server.start_seconds:.0f} s, {total:.0f} MB")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
