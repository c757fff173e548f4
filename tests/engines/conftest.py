import psutil
import pytest

from tests.support.commands import package
from tests.support.other_tasks import save_in_16_bits, save_tiny_generator, train_writer
from tests.support.servers import started

KEY = "key-for-tests"


@pytest.fixture(scope="session")
def vllm_may_start():
    if {name for name, state in psutil.net_if_stats().items() if state.isup} != {"lo"}:
        pytest.fail("vLLM needs a network of its own. Run `make test-vllm`.")


@pytest.fixture(scope="session")
def writer_base(tmp_path_factory):
    """vLLM has no kernel for narrower heads."""
    return save_in_16_bits(save_tiny_generator(tmp_path_factory.mktemp("base") / "base", head_dim=32))


@pytest.fixture(scope="session")
def adapter_run(tmp_path_factory, writer_base):
    return train_writer(tmp_path_factory.mktemp("lora"), writer_base, learning_rate=0.003)


@pytest.fixture(scope="session")
def adapter_release(adapter_run):
    return package(adapter_run, adapter_run.parent / "releases", "--adapter-only")


@pytest.fixture(scope="session", params=["embedded", pytest.param("vllm", marks=pytest.mark.vllm)])
def engine(request):
    if request.param == "vllm":
        request.getfixturevalue("vllm_may_start")
    return request.param


@pytest.fixture(scope="session")
def server(engine, adapter_release):
    options = f"--engine={engine}", "--precision=float32", "--threads=1", "--batch-size=8", "--max-queue=8"
    with started("serve", adapter_release, *options, key=KEY, environment={"TUNEDOCK_API_KEYS": KEY}) as server:
        yield server.wait_ready(400)


@pytest.fixture
def chat(server):
    create = server.openai().chat.completions.create
    return lambda content="hello", **options: create(
        **{"model": "any", "messages": [{"role": "user", "content": content}]} | options
    )
