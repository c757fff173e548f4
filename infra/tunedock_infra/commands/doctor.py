"""`tunedock doctor`: what would stop `pulumi up`, found before money is spent."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, Literal, NamedTuple

from tunedock.errors import UserError
from tunedock_infra.clients import resource_providers
from tunedock_infra.clients.tools import ask_tool, find_tool
from tunedock_infra.commands.stack import Stack
from tunedock_infra.stack.config.azure import AzureAccount, AzureTarget
from tunedock_infra.targets.aks.capacity import cores_by_quota
from tunedock_infra.targets.aks.cost import describe_cost, monthly_dollars
from tunedock_infra.targets.aks.live_state import stopped_message
from tunedock_infra.targets.azureml import capacity as endpoints
from tunedock_infra.targets.loading import describe_engines
from tunedock_infra.workload.settings import Settings

_TOOLS = {
    "kubernetes": ["pulumi", "kubectl"],
    "azure": ["pulumi", "az", "kubectl", "kubelogin"],
    "azureml": ["pulumi", "az"],
}


class Finding(NamedTuple):
    level: Literal["ok", "warning", "problem"]
    text: str


def examine(stack_name: str) -> Iterator[Finding]:
    stack = Stack(stack_name)
    settings = stack.settings()
    yield Finding("ok", f"The settings of {stack_name} and its release files are valid.")
    yield from (Finding("ok", line) for line in describe_engines(settings))
    tools = {
        name: _attempt(f"{name} is installed.", partial(find_tool, name)) for name in _TOOLS[settings.config.target]
    }
    yield from tools.values()
    if tools["pulumi"].level == "ok":
        whoami = partial(ask_tool, "pulumi", "whoami", "--json")
        yield _attempt("Pulumi is signed in to a state backend.", whoami, " Run `pulumi login`.")
    account = settings.config.azure or settings.config.azureml
    if account and tools["az"].level == "ok":
        # `az account show` would pass on a sign-in that has expired.
        token = partial(_ask_az, account, "account", "get-access-token", "--query", "tenant")
        yield (login := _attempt(f"az is signed in to {account.subscription}.", token, " Run `az login`."))
        if login.level == "ok":
            yield _providers(account, settings)
            if isinstance(account, AzureTarget):
                yield from _power_state(account, stack, settings)
                yield from _cluster_quota(account, settings)
            else:
                yield from _endpoint_quota(settings)


def _attempt(success: str, check: Callable[[], object], remedy: str = "") -> Finding:
    try:
        check()
    except UserError as error:
        return Finding("problem", f"{error}{remedy}")
    return Finding("ok", success)


def _ask_az(account: AzureAccount, *arguments: str) -> Any:
    return ask_tool("az", *arguments, "--subscription", account.subscription, "--output", "json")


def _providers(account: AzureAccount, settings: Settings) -> Finding:
    missing = resource_providers.unregistered(account.subscription, resource_providers.needed_by(settings.config))
    if not missing:
        return Finding("ok", "The subscription has the stack's resource providers.")
    register = f"az provider register --subscription {account.subscription} --wait --namespace"
    commands = "".join(f"\n{'':8}{register} {name}" for name in missing)
    return Finding("problem", f"The subscription has not registered {', '.join(missing)}. Run:{commands}")


def _power_state(azure: AzureTarget, stack: Stack, settings: Settings) -> Iterator[Finding]:
    try:
        group, cluster = stack.outputs["resource_group"], stack.outputs["cluster"]
    except UserError, KeyError:
        return  # There is no cluster yet.
    try:
        power_state = _ask_az(azure, "aks", "show", "--resource-group", group, "--name", cluster)["powerState"]
    except UserError as error:
        yield Finding("problem", f"{error} If the cluster was deleted, run `pulumi up --refresh`.")
        return
    if power_state["code"] == "Stopped":
        yield Finding(
            "ok", f"Stopped, the stack costs about ${monthly_dollars(azure, settings.workloads)[0]:,} a month."
        )
        yield Finding("problem", stopped_message(group, cluster))
    else:
        yield Finding("ok", "The cluster is running.")


def _cluster_quota(azure: AzureTarget, settings: Settings) -> Iterator[Finding]:
    usage = _ask_az(azure, "vm", "list-usage", "--location", azure.location)
    # Azure spells its families with no rule for capitals or spaces.
    quotas = {_plain(each["name"]["value"]): (int(each["currentValue"]), int(each["limit"])) for each in usage}
    for quota, cores in cores_by_quota(azure).items():
        yield _judge_quota(f"{quota} in {azure.location}", cores, *quotas.get(_plain(quota), (0, 0)))
    yield Finding("ok", describe_cost(azure, settings.workloads))


def _endpoint_quota(settings: Settings) -> Iterator[Finding]:
    for quota, cores in endpoints.cores_by_quota(settings.workloads).items():
        yield Finding(
            "warning",
            f"A rollout needs {cores} cores of {quota}. Check Azure ML's own quota, under Quota in its studio.",
        )
    yield Finding("ok", endpoints.describe_cost(settings.workloads))


def _plain(name: str) -> str:
    return name.replace(" ", "").lower()


def _judge_quota(quota: str, needed: int, used: int, limit: int) -> Finding:
    facts = f"The quota {quota} is {limit} cores, and full pools with the spare node for patching need {needed}."
    if limit < needed:
        return Finding("problem", f"{facts} Ask for more under Quotas in the Azure portal, or lower max_nodes.")
    if limit - used < needed:
        return Finding("warning", f"{facts} {used} are in use, which is fine only if they are this stack's own.")
    return Finding("ok", facts)
