"""Generators of real size on each target: their engine, their pods, and what is refused."""

import contextlib
import re
import shlex

import pytest
import yaml

from tests.support.azure_mocks import REQUIRED, on_endpoints
from tests.support.mocks import deploy, write_release
from tunedock.cli import build_parser
from tunedock.errors import UserError
from tunedock_infra.targets.aks.cost import monthly_dollars
from tunedock_infra.targets.loading import describe_engines, parse_settings
from tunedock_infra.workload import sizing
from tunedock_infra.workload.remedies import changed
from tunedock_infra.workload.serve_command import serve_arguments

T4, FOUR_T4 = "Standard_NC4as_T4_v3", "Standard_NC64as_T4_v3"
A10, HALF_A10 = "Standard_NV36ads_A10_v5", "Standard_NV18ads_A10_v5"
A100, FOUR_A100 = "Standard_NC24ads_A100_v4", "Standard_NC96ads_A100_v4"
PASSED = {"passed": True, "reason": ""}
GIB = 2**30


def llama(billions, layers, heads=32, kv_heads=8, window=8192, objection=None):
    """The release of a model in bfloat16, whose heads have 128 values."""
    parameters = int(billions * 10**9)
    return {
        "task": "generation",
        "size": 2 * parameters,
        "parameters": parameters,
        "stored_precision": "bfloat16",
        "kv_cache_bytes": 2 * layers * kv_heads * 128 * window * 4,
        "generator": {"attention_heads": heads, "kv_heads": kv_heads, "vllm_objection": objection},
        "variants": {"bfloat16": PASSED, "float16": PASSED},
    }


SMALL, MEDIUM, LARGE = llama(1.24, 8), llama(8.03, 32), llama(70.55, 80, heads=64, window=131_072)
LONG = llama(8.03, 32, window=131_072)
OLD = SMALL | {"generator": None, "stored_precision": "float32", "size": 4 * SMALL["parameters"]}


def qlora(release):
    return release | {"four_bit": True, "size": 10**8, "base": {"digest": "e" * 64, "size": release["size"]}}


def aks(size, pool=None, azure=None, **model):
    pools = {"gpu": {"vm_size": size, **(pool or {})}} if size else {}
    target = REQUIRED | {"location": "eastus", "pools": pools, "store_gib": 300} | (azure or {})
    return {"target": "azure", "azure": target, "models": {"chat": {"release": "releases/chat.json", **model}}}


def existing(nodes=None, **model):
    target = {"context": "kind", "image": "serving:1", "store": "store"} | ({"gpu_nodes": nodes} if nodes else {})
    models = {"chat": {"release": "releases/chat.json", **model}}
    return {"target": "kubernetes", "kubernetes": target, "models": models}


def endpoint(size, **model):
    config = on_endpoints({"release": "releases/chat.json", "vm_size": size, **model})
    return config | {"models": {"chat": config["models"]["sentiment"]}}


def nodes(driver=580, gpus=1):
    return {"gpus": gpus, "gpu_memory_gib": 80, "bfloat16": True, "driver": driver}


@pytest.fixture
def settings(tmp_path):
    def parse(config, release):
        write_release(tmp_path, "chat", **release)
        with contextlib.chdir(tmp_path):
            return parse_settings("test", config)

    return parse


def pod_of(deployed):
    pod = deployed.one("Deployment").inputs["spec"]["template"]["spec"]
    return pod, pod["containers"][0], build_parser().parse_args(pod["containers"][0]["args"])


def in_bytes(quantity):
    return int(quantity.removesuffix("Mi")) * 2**20


@pytest.mark.parametrize("size", [A10, A100])
def test_an_8b_model_gets_vllm_on_one_gpu(tmp_path, size):
    write_release(tmp_path, "chat", **MEDIUM)
    deployed = deploy(tmp_path, aks(size))
    _, container, arguments = pod_of(deployed)
    assert arguments.engine == "vllm" and container["resources"]["limits"]["nvidia.com/gpu"] == "1"
    build = deployed.one("Image", "vllm")
    assert container["image"].endswith(build.inputs["image"])
    assert build in deployed.waits_for(deployed.one("Deployment"))
    assert in_bytes(container["resources"]["limits"]["memory"]) < MEDIUM["size"]
    assert "models.chat runs on vLLM. In bfloat16" in " ".join(deployed.messages)


def test_a_70b_model_is_split_over_four_a100s_with_the_room_and_time_to_start(tmp_path):
    write_release(tmp_path, "chat", **LARGE)
    deployed = deploy(tmp_path, aks(FOUR_A100, gpus=4))
    pod, container, arguments = pod_of(deployed)
    assert (arguments.engine, arguments.gpus, container["resources"]["limits"]["nvidia.com/gpu"]) == ("vllm", 4, "4")

    (mount,) = (each for each in container["volumeMounts"] if each["mountPath"] == "/dev/shm")
    (shared,) = (each["emptyDir"] for each in pod["volumes"] if each["name"] == mount["name"])
    assert shared["medium"] == "Memory" and in_bytes(shared["sizeLimit"]) >= GIB and not mount["readOnly"]
    scratch = in_bytes(container["resources"]["requests"]["ephemeral-storage"])
    assert LARGE["size"] < scratch < 1.05 * LARGE["size"] < deployed.one("AgentPool").inputs["osDiskSizeGB"] * GIB / 2

    one_pass, probe = LARGE["size"] / 10**8, container["startupProbe"]
    assert probe["periodSeconds"] * probe["failureThreshold"] > 3 * one_pass
    timeout = deployed.one("Rollout").inputs["timeout_seconds"]
    assert timeout == deployed.one("Deployment").inputs["spec"]["progressDeadlineSeconds"] > 1800 + 2 * one_pass
    assert len(deployed.all("Archive")) == 1


def test_an_endpoint_splits_a_model_over_its_vms_gpus_and_says_what_it_cannot_promise(tmp_path):
    write_release(tmp_path, "chat", **LARGE)
    deployed = deploy(tmp_path, endpoint(FOUR_A100))
    properties = deployed.one("OnlineDeployment").inputs["properties"]
    arguments = build_parser().parse_args(shlex.split(properties["environmentVariables"]["TUNEDOCK_COMMAND"]))
    assert (arguments.engine, arguments.gpus) == ("vllm", 4) and "-vllm/versions/" in properties["environmentId"]
    probe = properties["livenessProbe"]
    assert int(probe["period"].strip("PTS")) * probe["failureThreshold"] > 2 * LARGE["size"] / 10**8
    assert re.search("of its VM's disk.* /dev/shm", " ".join(deployed.messages))


@pytest.mark.parametrize(
    ("config", "release", "engine", "told", "words"),
    [
        (aks(T4), SMALL, "vllm", "vllm", "In float16"),
        (aks(T4), SMALL | {"variants": {"bfloat16": PASSED}}, "vllm", "vllm", "In float32"),
        (aks(A100), LONG, "vllm", "vllm", "one context window takes 16.0"),
        (aks(A100), qlora(MEDIUM), "vllm", "vllm", "In bfloat16"),
        (aks(A100, engine="embedded"), MEDIUM, "embedded", "embedded", "the embedded engine"),
        (aks(A10), LONG, "embedded", "embedded", "16.0 GiB of KV cache"),
        (aks(T4), qlora(MEDIUM), "embedded", "embedded", "for vLLM, with weights in float16"),
        (aks(FOUR_T4), qlora(llama(5, 8)), "embedded", "embedded", "scratch disk"),
        (aks(T4, {"time_slices": 3}), SMALL, "embedded", None, "a part of a GPU"),
        (aks(T4, gpu_share=0.5), SMALL, "embedded", None, "a part of a GPU"),
        (aks(HALF_A10), SMALL, "embedded", "embedded", "a part of a GPU"),
        (aks(T4, memory_gib=6), SMALL, "embedded", "embedded", "memory_gib below"),
        (aks(T4), llama(1, 8, objection="it lacks Mamba"), "embedded", "embedded", "it lacks Mamba"),
        (aks(T4), OLD, "auto", None, "if its pod finds"),
        (aks(T4), OLD | {"kv_cache_bytes": 0}, "embedded", "embedded", "too old to say"),
        (aks(T4, azure={"image": "mine:1"}), SMALL, "auto", None, "if its pod finds"),
        (existing(gpu=True), OLD, "embedded", None, "an image of yours"),
        (existing(gpu=True), qlora(MEDIUM), "embedded", "embedded", "may not fit"),
        (existing(nodes(driver=570), gpu=True), MEDIUM, "embedded", "embedded", "driver 570"),
        (existing(gpus=4), LARGE, "vllm", "vllm", "runs on vLLM"),
        (endpoint(A100), MEDIUM, "embedded", "embedded", "driver 535"),
        (endpoint(A100, engine="vllm"), MEDIUM, "vllm", "vllm", "In bfloat16"),
    ],
)
def test_the_engine_is_chosen_and_the_preview_says_why(settings, config, release, engine, told, words):
    parsed = settings(config, release)
    (model,), (line,) = parsed.models, describe_engines(parsed)
    assert model.plan.engine == engine and words in line
    assert parsed.flavors == ["gpu" if engine == "embedded" else "vllm"]
    flags = [each for each in serve_arguments(model, "/") if each.startswith("--engine")]
    assert flags == ([f"--engine={told}"] if told else [])


def test_a_canary_has_an_engine_of_its_own(settings, tmp_path):
    canary = {"release": write_release(tmp_path, "next", "b", **llama(1, 8, objection="no"))}
    parsed = settings(aks(FOUR_T4, canary=canary), SMALL)
    assert [model.plan.engine for model in parsed.workloads] == ["vllm", "embedded"]


def test_a_pod_that_decides_for_itself_has_room_for_either_engine(settings):
    def sizes(release, engine):
        (model,) = settings(aks(A100, engine=engine), release).models
        return sizing.memory_mib(model), sizing.disk_mib(model)

    for release in (OLD, qlora(OLD)):
        assert sizes(release, "auto") == tuple(
            map(max, sizes(release, "embedded"), sizes(release, "vllm"), strict=True)
        )
    assert sizes(qlora(MEDIUM), "vllm")[1] * 2**20 > 2 * MEDIUM["size"]


def test_a_precision_reaches_the_pod_and_16_bits_take_less_main_memory(settings):
    release = SMALL | {"variants": {"int8": PASSED}}
    (model,), (wide,) = (
        settings(existing(precision="int8"), each).models for each in (release, OLD | {"variants": release["variants"]})
    )
    assert "--precision=int8" in serve_arguments(model, "/") and sizing.memory_mib(model) < sizing.memory_mib(wide)


def test_a_split_model_takes_whole_nodes_and_their_price(settings):
    def idle_dollars(gpus):
        parsed = settings(aks(FOUR_A100, {"max_nodes": 3}, gpus=gpus, replicas=2), MEDIUM)
        return monthly_dollars(parsed.config.azure, parsed.workloads)[1]

    assert idle_dollars(1) == idle_dollars(2) < idle_dollars(4) - 10_000
    with pytest.raises(UserError, match=r"no room for that\. Raise azure\.pools\.gpu\.max_nodes, or"):
        settings(aks(FOUR_A100, {"max_nodes": 1}, gpus=4), MEDIUM)


def test_a_larger_disk_is_a_new_pool(tmp_path):
    write_release(tmp_path, "chat", **SMALL)
    usual, larger = (deploy(tmp_path, aks(T4, pool)).one("AgentPool") for pool in ({}, {"disk_gib": 1024}))
    assert (larger.inputs["osDiskType"], larger.inputs["osDiskSizeGB"]) == ("Managed", 1024)
    assert usual.name != larger.name


@pytest.mark.parametrize(
    ("config", "release", "message"),
    [
        (aks(T4), MEDIUM, f"16.0 GiB of GPU memory.* larger vm_size: set `azure.pools.gpu.vm_size: {A10}`"),
        (aks(A10, engine="vllm"), LONG, f"16.0 GiB of KV cache.* Remove `models.chat.engine`. Or .*{A100}"),
        (aks(FOUR_A100), LARGE, "132.4 GiB of GPU memory.* Set `models.chat.gpus: 4`"),
        (aks(FOUR_A100, gpus=2), LARGE, "of each GPU for vLLM.* Set `models.chat.gpus: 4`"),
        (aks(A100), LARGE, f"{FOUR_A100}` and set `models.chat.gpus: 4`"),
        (aks(A100, gpus=4), LARGE, f"asks for 4 GPUs, and a {A100} has 1.* {FOUR_A100}`\\.$"),
        (aks(None), LARGE, f"{FOUR_A100}` and set `models.chat.pool: pool1`"),
        (aks(FOUR_A100, gpus=3), MEDIUM, "32 attention heads and 8 KV heads.* over 3 GPUs"),
        (aks(FOUR_A100, gpus=4), llama(8, 32, heads=24, kv_heads=6), "24 attention heads and 6 KV heads"),
        (aks(FOUR_A100, gpus=2, engine="embedded"), MEDIUM, "the embedded engine uses one"),
        (aks(FOUR_T4, gpus=4), qlora(llama(21, 8)), "scratch disk.* Set `azure.pools.gpu.disk_gib: 512`"),
        (aks(FOUR_A100, azure={"store_gib": 100}, gpus=4), LARGE, "131 GiB.* `azure.store_gib: 300`"),
        (aks(T4, precision="bfloat16"), SMALL, f"bfloat16, which the GPU of a {T4} lacks. Remove .* Or .*A10"),
        (aks(T4, precision="float16"), SMALL | {"variants": {}}, "float16, and only float32 passed"),
        (aks(T4, precision="int8"), SMALL | {"variants": {"int8": PASSED}}, "for processors"),
        (aks(A100, workers=2), SMALL, "2 workers, and a generator has one.* Remove `models.chat.workers`\\.$"),
        (aks(T4, {"time_slices": 3}, engine="vllm"), SMALL, "time-sliced"),
        (aks(T4, engine="vllm"), llama(1, 8, objection="it lacks Mamba"), "it lacks Mamba"),
        (aks(T4, {"time_slices": 3}), llama(3, 8), f"Set `azure.pools.gpu.time_slices: 2`. Or .*{A10}`\\.$"),
        (aks(T4, workers=2, precision="int8", cpu=2), SMALL, "Remove `models.chat.workers` and remove `[^`]*`\\.$"),
        (aks(T4, engine="vllm"), {}, "vLLM runs only generators"),
        (aks(None, gpus=2), SMALL, "sets gpus, and has no GPU"),
        (existing(workers=2), SMALL, "a generator has one"),
        (existing(engine="vllm"), SMALL, "no GPU, which vLLM needs"),
        (existing(nodes(driver=570), gpu=True, engine="vllm"), SMALL, "driver 570, and vLLM .* needs 580"),
        (existing(nodes(gpus=8), gpu=True), LARGE, "Set `models.chat.gpus: 4`"),
        (endpoint(A100), LARGE, f"set `models.chat.vm_size: {FOUR_A100}`\\.$"),
        (endpoint(T4, precision="bfloat16"), SMALL, f"lacks.* {A100}"),
        (endpoint(FOUR_T4), {}, "vLLM runs only generators. Set `models.chat.gpus: 1`"),
    ],
)
def test_a_refusal_gives_its_cause_and_each_remedy_in_it_works(settings, config, release, message):
    with pytest.raises(UserError, match=message) as refusal:
        settings(config, release)
    for remedy in str(refusal.value).split(" Or "):
        named = re.findall(r"`([\w.]+)(?:: (\w+))?`", remedy)
        assert named and settings(changed(config, {path: yaml.safe_load(value) for path, value in named}), release)


def test_a_suggested_size_suits_the_pools_other_models(settings, tmp_path):
    config = aks(T4, {"max_nodes": 4}, precision="bfloat16")
    config["models"]["other"] = {"release": write_release(tmp_path, "other", "b", **llama(6, 8))}
    with pytest.raises(UserError, match=A10):
        settings(config, SMALL)


def test_a_model_that_nothing_holds_is_refused_unless_it_is_parked(settings):
    release, azure = llama(405, 126), {"store_gib": 1000}
    assert settings(aks(FOUR_A100, azure=azure, replicas=0), release).models[0].is_parked
    with pytest.raises(UserError, match="No setting or VM size"):
        settings(aks(FOUR_A100, azure=azure), release)
