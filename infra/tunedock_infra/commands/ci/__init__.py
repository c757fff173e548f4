"""`tunedock ci`: all that GitHub's workflows need in order to deploy. Each step first looks at what is there.

A workflow runs only once its variables are set, so those come last, and a set-up that stops halfway deploys nothing.
"""

import hashlib
from collections.abc import Iterator

from tunedock_infra.clients import resource_providers
from tunedock_infra.clients.tools import ask_tool, find_tool, run_tool
from tunedock_infra.commands.ci.foundation import Account, Foundation
from tunedock_infra.commands.ci.github import BRANCH, GUARDED_ENVIRONMENT, Repository
from tunedock_infra.commands.ci.stack_file import StackFile

_MAIN = f"ref:refs/heads/{BRANCH}"
# Which workflow runs may deploy each stack, and which may preview it.
_TRUSTED = {"dev": (_MAIN, "pull_request"), "prod": (f"environment:{GUARDED_ENVIRONMENT}", _MAIN)}


def set_up_ci(dev_only: bool) -> Iterator[str]:
    """Yields a line for each step."""
    for tool in ("az", "gh", "pulumi"):
        find_tool(tool)
    files = {name: StackFile(name) for name in (["dev"] if dev_only else _TRUSTED)}
    repository = Repository()
    prefix, variables = repository.subject_prefix(), repository.variables()
    foundations = {name: _foundation(file, repository, variables) for name, file in files.items()}
    for name, file in files.items():
        file.refuse_other_state(foundations[name].secrets_provider)
    if not dev_only:
        repository.guard_prod()
        yield f"The environment {GUARDED_ENVIRONMENT} of {repository.name} needs a reviewer's approval."

    for subscription in sorted({each.account.subscription for each in foundations.values()}):
        # An identity that owns only a resource group cannot register these.
        for provider in resource_providers.unregistered(subscription, resource_providers.ALL):
            yield f"Registering {provider}."
            run_tool("az", "provider", "register", "--namespace", provider, "--subscription", subscription, "--wait")

    wanted = {"TENANT_ID": foundations["dev"].account.tenant}
    for name, file in files.items():
        foundation = foundations[name]
        yield f"Setting up the state, key and identities of {name}, in the resource group {foundation.group}."
        deployer, previewer = foundation.make(*(f"{prefix}:{context}" for context in _TRUSTED[name]))
        file.open_state(foundation.backend_url, foundation.secrets_provider)
        file.fill_in(subscription=foundation.account.subscription, resource_group=foundation.stack_group)
        if file.azure.get("allowed_from", "anywhere") != "anywhere":
            yield f"{file.path.name} limits azure.allowed_from, which GitHub's hosted runners cannot get through."
        file.fill_in(allowed_from="anywhere")
        file.add("admins", foundation.account.user, deployer.principal)
        file.add("store_readers", previewer.principal)
        if name == "prod":
            # Prod's archives are promoted from dev's store.
            files["dev"].add("store_readers", deployer.principal, previewer.principal)
        wanted |= {
            f"{name.upper()}_BACKEND_URL": foundation.backend_url,
            f"{name.upper()}_PREVIEW_CLIENT_ID": previewer.client,
            f"{name.upper()}_CLIENT_ID": deployer.client,
        }
    for variable, value in wanted.items():
        if variables.get(variable) != value:
            repository.set_variable(variable, value)
    yield f"Done. Commit {' and '.join(file.path.name for file in files.values())}, and push them to {BRANCH}."
    yield "To work on dev from this machine: export PULUMI_BACKEND_URL=$(gh variable get DEV_BACKEND_URL)"


def _foundation(file: StackFile, repository: Repository, variables: dict[str, str]) -> Foundation:
    chosen = ["--subscription", str(file.azure["subscription"])] if "subscription" in file.azure else []
    signed_in = ask_tool("az", "account", "show", *chosen, "--output", "json")
    user = ask_tool("az", "ad", "signed-in-user", "show", "--output", "json")["id"]
    account = Account(signed_in["id"], signed_in["tenantId"], user, file.location)
    # A repository keeps its id when it is renamed or transferred.
    suffix = hashlib.sha256(f"{account.subscription} {repository.id}".encode()).hexdigest()[:8]
    backend_url = variables.get(f"{file.name.upper()}_BACKEND_URL")
    return Foundation.find(account, file.name, suffix, backend_url, file.azure.get("resource_group"))
