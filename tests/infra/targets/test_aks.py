"""What the shipped Azure stacks promise, over the whole program."""

import functools
import json
import re

import pulumi
import pytest

from tests.support.azure_mocks import ADMIN, ANSWERS, READER, SECRETS, SUBNET, filled_in
from tests.support.mocks import deploy, shipped, write_release
from tunedock_infra.azure.roles import Role

T4 = "Standard_NC4as_T4_v3"
STORE_KINDS = {"ResourceGroup", "StorageAccount", "FileServiceProperties", "FileShare"}


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    @functools.cache
    def run(description):
        name, azure, pool, model, release = json.loads(description)
        folder, config = tmp_path_factory.mktemp(name), filled_in(name)
        write_release(folder, **release)
        write_release(folder, "candidate", "c")
        config["azure"]["pools"]["gpu"] |= pool
        config["azure"] |= azure
        config["models"]["sentiment"] |= model
        return deploy(folder, config, stack_name=name)

    def describe(name="dev", azure=None, pool=None, model=None, release=None):
        return run(json.dumps([name, azure or {}, pool or {}, model or {}, release or {}]))

    return describe


@pytest.fixture(params=["dev", "prod"])
def either(request, stack):
    return functools.partial(stack, request.param)


def pod_of(workload):
    return workload.inputs["spec"]["template"]["spec"]


def grants(deployed):
    roles = {role.value: role for role in Role}
    return {
        (each.inputs["principalId"], roles[each.inputs["roleDefinitionId"][-36:]], each.inputs["scope"].split("/")[-2])
        for each in deployed.all("RoleAssignment")
    }


@pytest.mark.parametrize("name", ["dev", "prod"])
def test_a_shipped_file_names_all_that_has_to_be_filled_in(tmp_path, name):
    with pytest.raises(pulumi.RunError) as refusal:
        deploy(tmp_path, shipped(name))
    assert re.findall(r"azure\.(\w+): this key", str(refusal.value)) == ["subscription", "admins", "allowed_from"]


def test_nothing_is_public_or_anonymous(either):
    deployed = either()
    for service in deployed.all("Service"):
        annotations = service.inputs["metadata"].get("annotations", {})
        is_internal = annotations.get("service.beta.kubernetes.io/azure-load-balancer-internal") == "true"
        assert "type" not in service.inputs["spec"] or is_internal
    cluster, account, registry = (
        deployed.one(kind).inputs for kind in ("ManagedCluster", "StorageAccount", "Registry")
    )
    assert cluster["disableLocalAccounts"] and cluster["aadProfile"]["enableAzureRBAC"]
    assert cluster["apiServerAccessProfile"]["authorizedIPRanges"] == ["203.0.113.0/24", "198.51.100.7/32"]
    assert account["networkRuleSet"]["defaultAction"] == "Deny" and not account["allowBlobPublicAccess"]
    assert [rule["iPAddressOrRange"] for rule in account["networkRuleSet"]["ipRules"]] == [
        "203.0.113.0/24",
        "198.51.100.7",
    ]
    assert not registry["adminUserEnabled"] and not registry["anonymousPullEnabled"]


def test_anywhere_opens_both_firewalls_and_nothing_else(stack):
    opened = stack(azure={"allowed_from": "anywhere"})
    assert opened.differs_from(stack()) == {"ManagedCluster", "StorageAccount"}
    assert opened.one("StorageAccount").inputs["networkRuleSet"]["defaultAction"] == "Allow"


def test_no_secret_is_in_clear(either):
    deployed = either(model={"exposure": "public"})
    assert [secret for secret in SECRETS if secret in deployed.in_clear()] == []
    assert sum(secret in json.dumps([each.inputs for each in deployed.all("Secret")]) for secret in SECRETS) == 2


def test_only_admins_and_the_cluster_hold_roles_and_a_reader_only_reads(stack):
    assert grants(stack(azure={"store_readers": [READER]})) == {
        (ADMIN, Role.CLUSTER_USER, "resourceGroups"),
        (ADMIN, Role.CLUSTER_ADMIN, "resourceGroups"),
        (ADMIN, Role.FILE_WRITER, "StorageAccount"),
        (READER, Role.FILE_READER, "StorageAccount"),
        ("kubelet", Role.ACR_PULL, "Registry"),
        ("kubelet", Role.STORAGE_KEY_OPERATOR, "StorageAccount"),
        ("control-plane-principal", Role.NETWORK_CONTRIBUTOR, "VirtualNetwork"),
    }


def test_only_a_managed_identity_is_given_a_type_so_that_groups_and_applications_can_be_admins(stack):
    assignments = stack(azure={"store_readers": [READER]}).all("RoleAssignment")
    assert {(each.inputs["principalId"], each.inputs.get("principalType")) for each in assignments} == {
        (ADMIN, None),
        (READER, None),
        ("kubelet", "ServicePrincipal"),
        ("control-plane-principal", "ServicePrincipal"),
    }
    assert all("principalType" in each.options.ignoreChanges for each in assignments)


def test_the_program_never_asks_for_the_stores_key_and_nodes_may_before_they_mount(either):
    deployed = either()
    assert "listStorageAccountKeys" not in ANSWERS and "azurestorageaccountkey" not in deployed.in_clear()
    assert "nodeStageSecretRef" not in deployed.one("PersistentVolume").inputs["spec"]["csi"]
    assert deployed.one("RoleAssignment", "storage_key_operator") in deployed.waits_for(deployed.one("Deployment"))


def test_a_subnet_in_the_stores_region_is_let_in_by_its_id(stack):
    rules = stack(azure={"allowed_subnets": [SUBNET]}).one("StorageAccount").inputs["networkRuleSet"]
    assert [each["virtualNetworkResourceId"] for each in rules["virtualNetworkRules"]][1:] == [SUBNET]


def test_keda_is_restarted_with_its_identity_before_anything_scales(stack):
    deployed = stack("prod")
    account, restart = deployed.one("ServiceAccountPatch"), deployed.one("DeploymentPatch")
    assert account.inputs["metadata"]["annotations"]["azure.workload.identity/client-id"] == "keda-client"
    assert all(each in deployed.waits_for(restart) for each in (account, deployed.one("FederatedIdentityCredential")))
    assert restart in deployed.waits_for(deployed.one("ScaledObject"))


def test_a_parked_model_has_no_pods_needs_no_room_and_raises_no_alert(stack):
    parked = {"replicas": 0, "canary": {"release": "releases/candidate.json"}}
    deployed = stack(model=parked, pool={"time_slices": 1})
    assert [each.inputs["spec"]["replicas"] for each in deployed.all("Deployment")] == [0, 0]
    assert "About $344 a month when idle" in " ".join(deployed.messages)
    autoscaled = stack("prod", model={"replicas": 0})
    assert autoscaled.one("ScaledObject").inputs["metadata"]["annotations"] == {
        "autoscaling.keda.sh/paused-replicas": "0"
    }
    assert "ModelDown" not in json.dumps(autoscaled.one("PrometheusRuleGroup").inputs)
    assert {each.urn for each in autoscaled.resources} == {each.urn for each in stack("prod").resources}


def test_a_stopped_cluster_ends_the_run_with_the_command_that_starts_it(tmp_path, monkeypatch):
    monkeypatch.setitem(ANSWERS, "getManagedCluster", {"powerState": {"code": "Stopped"}})
    write_release(tmp_path)
    with pytest.raises(pulumi.RunError, match=r"is stopped.* az aks start --resource-group tunedock-test --name aks"):
        deploy(tmp_path, filled_in("dev"))


def test_whatever_ignores_a_node_count_is_guarded_before_an_update(stack):
    assert all(stack().one(kind).options.hooks.before_update for kind in ("ManagedCluster", "AgentPool"))


def test_the_model_and_the_device_plugin_fit_their_pool(either):
    deployed = either()
    pool, model, plugin = deployed.one("AgentPool"), deployed.one("Deployment"), deployed.one("DaemonSet")
    taints = {taint.partition("=")[0] for taint in pool.inputs["nodeTaints"]}
    assert ("kubernetes.azure.com/scalesetpriority" in taints) == (pool.inputs.get("scaleSetPriority") == "Spot")
    for pod in (pod_of(model), pod_of(plugin)):
        assert {each["key"] for each in pod["tolerations"]} == taints
        assert pod["nodeSelector"] and pod["nodeSelector"].items() <= pool.inputs["nodeLabels"].items()
    assert pod_of(model)["containers"][0]["resources"]["limits"]["nvidia.com/gpu"] == "1"


def test_pods_wait_for_all_that_they_need(either):
    deployed = either()
    earlier = deployed.waits_for(deployed.one("Deployment"))
    kinds = ("AgentPool", "DaemonSet", "Image", "Archive", "FileShare", "PersistentVolumeClaim")
    assert [kind for kind in kinds if deployed.one(kind) not in earlier] == []
    assert deployed.one("RoleAssignment", "acr_pull") in earlier
    assert deployed.one("RoleAssignment", f"file_writer-{ADMIN}") in deployed.waits_for(deployed.one("Archive"))


@pytest.mark.parametrize(
    ("change", "touched"),
    [
        ({"release": {"digest": "b"}}, {"Archive", "Deployment"}),
        ({"model": {"replicas": 3}}, {"Deployment", "ScaledObject"}),
        ({"pool": {"max_nodes": 9}}, {"AgentPool"}),
        ({"pool": {"vm_size": "Standard_NC8as_T4_v3"}}, {"AgentPool"}),
    ],
)
def test_an_everyday_change_leaves_the_cluster_alone(stack, change, touched):
    assert stack("prod").differs_from(stack("prod", **change)) == touched


def test_what_azure_and_keda_move_is_not_moved_back(stack):
    deployed = stack("prod")
    ignored = {
        kind: set(deployed.one(kind).options.ignoreChanges) for kind in ("ManagedCluster", "AgentPool", "Deployment")
    }
    assert ignored == {
        "ManagedCluster": {"kubernetesVersion", "agentPoolProfiles"},
        "AgentPool": {"count", "orchestratorVersion"},
        "Deployment": {"spec.replicas"},
    }
    assert deployed.one("kubernetes").inputs["clusterIdentifier"].endswith("/ManagedCluster/aks")


def test_a_pool_that_azure_cannot_change_is_made_anew_under_a_name_that_it_takes(stack):
    names = [each.one("AgentPool").inputs["agentPoolName"] for each in (stack(), stack(pool={"spot": False}))]
    assert names[0] != names[1] and all(re.fullmatch("[a-z][a-z0-9]{0,11}", name) for name in names)


def test_prod_keeps_its_store_and_no_claim_takes_a_share_with_it(stack):
    def kept(deployed):
        azure = [each for each in deployed.resources if each.kind.startswith("azure-native:")]
        return {each.kind.rpartition(":")[2] for each in azure if each.options.retainOnDelete}

    assert (kept(stack("dev")), kept(stack("prod"))) == (set(), STORE_KINDS)
    assert stack().one("StorageClass").inputs["reclaimPolicy"] == "Retain"
    assert stack().one("PersistentVolume").inputs["spec"]["persistentVolumeReclaimPolicy"] == "Retain"


def test_a_stack_with_no_pools_serves_on_its_system_nodes(stack):
    deployed = stack(azure={"pools": {}})
    assert not deployed.all("AgentPool") and not deployed.all("DaemonSet")
    pod, (system,) = pod_of(deployed.one("Deployment")), deployed.one("ManagedCluster").inputs["agentPoolProfiles"]
    assert pod["nodeSelector"] == system["nodeLabels"] and ":cpu-" in pod["containers"][0]["image"]


def test_a_named_image_is_not_built(stack):
    deployed = stack(azure={"image": "example.org/serving:1"})
    assert not deployed.all("Image")
    assert pod_of(deployed.one("Deployment"))["containers"][0]["image"] == "example.org/serving:1"


def test_a_public_model_has_only_tls_with_a_certificate_for_its_url(stack):
    deployed = stack(model={"exposure": "public", "source_ranges": ["203.0.113.0/24"]})
    balancer = deployed.one("Service", "sentiment--public").inputs["spec"]
    assert [port["targetPort"] for port in balancer["ports"]] == ["https"]
    assert balancer["loadBalancerSourceRanges"] == ["203.0.113.0/24"]
    host = re.fullmatch(
        r"https://(.*\.cloudapp\.azure\.com)/predictions/sentiment", deployed.outputs["urls"]["sentiment"]
    )
    assert host[1] in deployed.one("Certificate").inputs["hosts"] and deployed.outputs["ca_certificate"]


def test_a_canary_starts_first_and_is_the_only_place_that_the_model_may_call(stack):
    deployed = stack(model={"canary": {"release": "releases/candidate.json"}})
    canary = deployed.one("Deployment", "sentiment--canary")
    assert canary in deployed.waits_for(deployed.one("Deployment", "sentiment"))
    (rule,) = deployed.one("NetworkPolicy", "sentiment").inputs["spec"]["egress"]
    assert rule["to"] == [{"podSelector": canary.inputs["spec"]["selector"]}]


def test_preview_prints_a_cost_that_grows_with_the_stack(stack):
    def dollars(deployed):
        return [int(each.replace(",", "")) for each in re.findall(r"\$([\d,]+)", " ".join(deployed.messages))]

    (dev_low, dev_high), (prod_low, prod_high) = dollars(stack("dev")), dollars(stack("prod"))
    assert 0 < dev_low < dev_high and dev_low < prod_low < prod_high


def test_gpu_memory_follows_the_weights_and_not_the_copies_in_the_archive(stack):
    halved = {"parameters": 1_500_000_000, "variants": {"float16": {"passed": True, "reason": ""}}}
    assert stack(pool={"vm_size": "Standard_NC8as_T4_v3"}, release={"size": 14 * 10**9, **halved}).one("Deployment")


@pytest.mark.parametrize(("slices", "expected"), [(1, []), (4, ["--gpu-share=0.25"])])
def test_a_pod_on_a_time_sliced_gpu_is_told_its_share(stack, slices, expected):
    (container,) = pod_of(stack(pool={"time_slices": slices}, model={"rollout": "replace"}).one("Deployment"))[
        "containers"
    ]
    assert [each for each in container["args"] if "gpu-share" in each] == expected


def test_a_generators_pod_on_a_processor_has_room_for_its_kv_cache(stack):
    def mebibytes(**release):
        deployed = stack(azure={"pools": {}}, release={"task": "generation", **release})
        return int(pod_of(deployed.one("Deployment"))["containers"][0]["resources"]["limits"]["memory"][:-2])

    assert mebibytes(kv_cache_bytes=2**29) == mebibytes() + 512


def test_a_large_model_in_four_bits_fits_one_t4(stack):
    release = {"parameters": 8 * 10**9, "four_bit": True, "base": {"digest": "e" * 64, "size": 16 * 10**9}}
    assert stack(pool={"time_slices": 1}, model={"rollout": "replace"}, release=release).one("Deployment")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"pool": {"vm_size": "Standard_NC6s_v3"}}, f"azure.pools.gpu.vm_size: Azure has retired .* {T4}"),
        ({"pool": {"vm_size": "Standard_NC4as_T4"}}, f"azure.pools.gpu.vm_size: unknown .* Did you mean {T4}"),
        ({"release": {"size": 30 * 10**9}}, "models.sentiment needs about 28.9 GiB of GPU memory.* larger vm_size"),
        ({"pool": {"time_slices": 1}}, "no room for that.* `rollout: replace`"),
        ({"model": {"replicas": 4}}, "need 2 nodes, and it has 1. Raise azure.pools.gpu.max_nodes"),
        ({"model": {"cpu": 16}}, f"models.sentiment asks for 16 cores .* no {T4} has free"),
        ({"azure": {"pools": {}}, "model": {"memory_gib": 12}}, "12.0 GiB, which no Standard_D4ads_v5 has free"),
        ({"azure": {"allowed_subnets": ["runners"]}}, "azure.allowed_subnets.0: expected a subnet's whole id"),
        ({"model": {"pool": "big"}}, "models.sentiment.pool: name one of the pools: system, gpu"),
        ({"model": {"max_replicas": 2}}, "autoscaling needs .*monitoring: true"),
        ({"azure": {"pools": {"GPU-pool": {"vm_size": T4}}}}, "azure.pools.GPU-pool: expected up to 8 lowercase"),
        ({"azure": {"allowed_from": ["10.0.0.0/8"]}}, "azure.allowed_from.0: .* only public addresses"),
        ({"azure": {"allowed_from": ["0.0.0.0/0"]}}, "write `allowed_from: anywhere`"),
        ({"azure": {"allowed_from": None}}, "azure.allowed_from: give a list"),
        ({"azure": {"location": "East US"}}, "azure.location: expected a region's short name"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_made(stack, change, message):
    with pytest.raises(pulumi.RunError, match=message):
        stack(**change)
