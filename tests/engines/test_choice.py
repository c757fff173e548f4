"""Choosing the engine, and what `serve` says when vLLM cannot be had."""

import pytest

from tests.support.commands import package, refusal
from tests.support.other_tasks import save_tiny_generator
from tunedock.engines import VLLM_VARIABLE, gpu_precisions
from tunedock.release import Release
from tunedock.server_options import ServerOptions
from tunedock_serving.archive import unpack
from tunedock_serving.vllm.choice import takes_vllm
from tunedock_serving.vllm.process import Launch


@pytest.fixture
def failing_vllm(tmp_path, monkeypatch):
    (command := tmp_path / "vllm").write_text(
        "#!/bin/sh\n"
        "echo 'WARNING 01-01 00:00:00 [a.py:1] OSError: harmless'\n"
        "echo '(EngineCore pid=1) ERROR 01-01 00:00:00 [core.py:1] ValidationError: 1 validation error'\n"
        "echo '  Value error, No memory for the cache blocks. [type=value_error]'\n"
        "echo '(APIServer pid=2) RuntimeError: Engine core initialization failed.'\n"
    )
    command.chmod(0o755)
    monkeypatch.setenv(VLLM_VARIABLE, str(command))


def test_auto_takes_vllm_for_a_whole_gpu_where_it_is_installed(generator_release, tmp_path, failing_vllm, monkeypatch):
    archive = unpack(generator_release, tmp_path / "unpacked")

    def takes(has_gpu=True, **options):
        return takes_vllm(archive, ServerOptions(**options), has_gpu=has_gpu)

    assert takes() and takes(False, engine="vllm") and takes(False, gpus=2)
    assert not (takes(False) or takes(gpu_share=0.5) or takes(engine="embedded"))
    monkeypatch.setenv(VLLM_VARIABLE, str(tmp_path / "absent"))
    assert not takes()
    assert "Install vllm==" in refusal("serve", generator_release, "--engine=vllm")
    assert "uses one GPU" in refusal("serve", generator_release, "--engine=embedded", "--gpus=2")


def test_what_vllm_lacks_stays_on_the_embedded_engine(release, tmp_path, failing_vllm):
    lacking = package(save_tiny_generator(tmp_path / "writer", "gpt_neo"), tmp_path)
    assert "lacks the architecture GPTNeo" in Release.read(lacking).generator.vllm_objection
    assert not takes_vllm(unpack(lacking, tmp_path / "unpacked"), ServerOptions(), has_gpu=True)
    assert "lacks the architecture GPTNeo" in refusal("serve", lacking, "--engine=vllm")
    assert "it is no generator" in refusal("serve", release, "--engine=vllm")


def test_a_failed_start_ends_serve_with_the_first_error(generator_release, failing_vllm):
    message = refusal("serve", generator_release, "--engine=vllm", "--port=0")
    assert "vLLM did not start: ValueError: No memory for the cache blocks. Correct" in message


@pytest.mark.parametrize(("heads", "split"), [((32, 8), "tensor"), ((4, 1), "tensor"), ((9, 3), "pipeline")])
def test_two_gpus_divide_the_heads_or_else_the_layers(heads, split, tmp_path):
    launch = Launch(tmp_path, tmp_path, None, "bfloat16", 2048, True, heads)
    assert f"--{split}-parallel-size=2" in launch.arguments(ServerOptions(gpus=2), tmp_path)


def test_a_gpu_takes_the_stored_precision_and_a_t4_only_float16():
    both = ["float16", "bfloat16"]
    assert gpu_precisions(both, "bfloat16", has_bfloat16=True)[0] == "bfloat16"
    assert gpu_precisions(both, "float32", has_bfloat16=True)[0] == "float16"
    assert gpu_precisions(both, "bfloat16", has_bfloat16=False) == ["float16", "float32"]
    assert gpu_precisions(["bfloat16", "int8"], "bfloat16", has_bfloat16=False) == ["float32"]
