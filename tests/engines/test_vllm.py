"""What only the vLLM engine has. Each start takes a minute, so each test goes on to one way of ending."""

import json
import re
import shutil
import subprocess
import zipfile
from pathlib import Path

import psutil
import pytest
from safetensors.torch import load_file, save_file
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

from tests.support.commands import archive_of, edited_archive, package, release_with, wait_until
from tests.support.other_tasks import train_writer
from tests.support.servers import is_running, started
from tunedock import engines
from tunedock.engines import VLLM_VARIABLE
from tunedock_serving.vllm.choice import find_vllm
from tunedock_serving.vllm.probes import TOLERANCES
from tunedock_training.runs.opening import open_predictor

pytestmark = [pytest.mark.vllm, pytest.mark.usefixtures("vllm_may_start")]

PROMPTS = ["question 1", "The parcel arrived." * 15, "Grüße aus Köln"]
OPTIONS = "--engine=vllm", "--precision=float32", "--threads=1"


def assert_answers_as_embedded(server, release):
    with open_predictor(str(release), precision="float32") as embedded:
        expected = [result["text"] for result in embedded.predict(PROMPTS, max_tokens=12)]
    body = {"instances": PROMPTS, "max_token_number": 12}
    assert server.wait_ready(400).client.post("/predictions/writer", json=body).json() == {"predictions": expected}


def in_format_2(release, folder):
    earlier = Path(__file__).parents[1] / "formats/2/writer.json"
    then, now = (json.loads(zipfile.ZipFile(archive_of(each)).read("tunedock.json")) for each in (earlier, release))
    manifest = {key: now[key] for key in then} | {key: then[key] for key in ("format", "layout", "generation")}
    return release_with(release, edited_archive(release, {"tunedock.json": json.dumps(manifest)}), folder)


def assert_one_wrong_matrix_fails_every_tolerance(socket, base, folder):
    """Another server finds this vLLM behind its socket, and so gets other weights than its probes were recorded on."""
    weights = load_file(shutil.copytree(base, folder / "other") / "model.safetensors")
    weights["model.layers.1.mlp.up_proj.weight"] = weights["model.layers.0.mlp.up_proj.weight"].clone()
    save_file(weights, folder / "other" / "model.safetensors", {"format": "pt"})
    (link := folder / "vllm").write_text(f'#!/bin/sh\nln -s {socket} "$TMPDIR/vllm" && exec sleep 600\n')
    link.chmod(0o755)
    with started(
        "serve", package(folder / "other", folder), *OPTIONS, environment={VLLM_VARIABLE: str(link)}
    ) as server:
        wait_until(lambda: server.status("/readyz") == 200 or server.process.poll() is not None)
        assert server.process.poll() == 1
        assert float(re.search(r"fails its probes on vLLM.* by (\S+),", server.log())[1]) > max(TOLERANCES.values())


def test_an_earlier_archive_is_split_over_two_processes_and_a_dead_engine_ends_serve(writer_base, tmp_path):
    release = in_format_2(package(writer_base, tmp_path, "--name=writer"), tmp_path / "earlier")
    with started("serve", release, *OPTIONS, "--gpus=2") as server:
        assert_answers_as_embedded(server, release)
        children = psutil.Process(server.process.pid).children(recursive=True)
        assert sum("Worker" in child.name() for child in children) == 2
        assert_one_wrong_matrix_fails_every_tolerance(Path(children[0].cwd(), "vllm"), writer_base, tmp_path)
        stream = server.openai().completions.create(model="any", prompt="a", max_tokens=2000, stream=True)
        next(child for child in children if "Engine" in child.name()).kill()
        with pytest.raises(Exception, match="Send the request again"):
            list(stream)
        assert server.process.wait(120) == 1
        assert re.search(r"error: Cannot serve .*: vLLM ended: its engine's process died", server.log())
        wait_until(lambda: not any(map(is_running, children)))


def test_qlora_is_served_as_it_was_trained_and_killing_the_gateway_leaves_nothing(writer_base, tmp_path_factory):
    folder, scratch = tmp_path_factory.mktemp("qlora"), tmp_path_factory.mktemp("t")
    release = package(train_writer(folder, writer_base, method="qlora", learning_rate=0.003), folder)
    with started("serve", release, *OPTIONS, environment={"TMPDIR": str(scratch)}) as server:
        assert_answers_as_embedded(server, release)
        children = psutil.Process(server.process.pid).children(recursive=True)
        server.process.kill()
        wait_until(lambda: not any(map(is_running, children)))
    assert not list(scratch.glob("tunedock-*"))


def test_the_lists_of_architectures_are_this_vllms():
    script = """if True:
        import json, sys, vllm
        from vllm.model_executor.models.interfaces import supports_lora
        known = vllm.ModelRegistry.models
        found = {name: supports_lora(known[name].load_model_cls()) for name in sys.argv[1:]}
        print(json.dumps([vllm.__version__, found]))
    """
    classes = {name.removesuffix("ForCausalLM"): name for name in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES.values()}
    expected = {classes[each]: True for each in engines.VLLM_WITH_LORA.split()}
    expected |= {classes[each]: False for each in engines.VLLM_WITHOUT_LORA.split()}
    output = subprocess.check_output([Path(find_vllm()).with_name("python"), "-c", script, *expected])
    assert json.loads(output.splitlines()[-1]) == [engines.VLLM_VERSION, expected]
