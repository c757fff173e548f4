"""The project's repository on GitHub, through `gh`."""

import json
from typing import Any

from tunedock.errors import UserError
from tunedock_infra.clients.tools import ask_tool, run_tool

BRANCH, GUARDED_ENVIRONMENT = "main", "prod"


class Repository:
    def __init__(self) -> None:
        try:
            found = _api("repos/{owner}/{repo}")
        except UserError as error:
            raise UserError(f"{error}\nPush this project to GitHub, and run `gh auth login`.") from None
        self.name, self.id = found["full_name"], found["id"]
        if not found["permissions"]["admin"]:
            raise UserError(f"You are not an administrator of {self.name}. Ask one to run this.")
        if found["default_branch"] != BRANCH:
            raise UserError(
                f"The workflows deploy {BRANCH}, and {self.name} uses {found['default_branch']}. Rename it."
            )

    def subject_prefix(self) -> str:
        """How the repository's OIDC tokens name it. That depends on its history, and may hold numeric ids."""
        claim = _api(f"repos/{self.name}/actions/oidc/customization/sub")
        if not claim["use_default"] or not claim.get("sub_claim_prefix"):
            raise UserError(
                f"The OIDC tokens of {self.name} do not have GitHub's default subject, which tells a pull request from "
                "an approved deployment. Choose the default template in the repository's OIDC settings."
            )
        return str(claim["sub_claim_prefix"])

    def variables(self) -> dict[str, str]:
        listed = ask_tool("gh", "variable", "list", "--repo", self.name, "--json", "name,value")
        return {each["name"]: each["value"] for each in listed}

    def set_variable(self, name: str, value: str) -> None:
        run_tool("gh", "variable", "set", name, "--repo", self.name, "--body", value)

    def guard_prod(self) -> None:
        """Reviewers and branch rules that are there already stay as they are."""
        path = f"repos/{self.name}/environments/{GUARDED_ENVIRONMENT}"
        found = _get(path)
        try:
            if not _has_reviewers(found):
                only_named = {"protected_branches": False, "custom_branch_policies": True}
                settings = {
                    "reviewers": [{"type": "User", "id": _api("user")["id"]}],
                    "deployment_branch_policy": found.get("deployment_branch_policy") or only_named,
                }
                _api(path, "PUT", settings)
                found = _get(path)
        except UserError as error:
            raise self._unguarded(str(error)) from None
        if not _has_reviewers(found):
            raise self._unguarded("GitHub accepted the rule, and did not keep it.")
        branches = f"{path}/deployment-branch-policies"
        names_branches = (found.get("deployment_branch_policy") or {}).get("custom_branch_policies")
        if names_branches and not _api(branches)["branch_policies"]:
            _api(branches, "POST", {"name": BRANCH, "type": "branch"})

    def _unguarded(self, cause: str) -> UserError:
        return UserError(
            f"{self.name} cannot require a reviewer, so prod would deploy with no approval. {cause}\n"
            "A private repository needs GitHub Enterprise for that. Nothing was made in Azure. Run "
            "`tunedock ci --dev-only`, deploy prod from your machine, and delete any variable PROD_CLIENT_ID."
        )


def _has_reviewers(environment: dict[str, Any]) -> bool:
    rules = environment.get("protection_rules", [])
    return any(rule["type"] == "required_reviewers" and rule.get("reviewers") for rule in rules)


def _get(path: str) -> dict[str, Any]:
    """Empty if there is no such thing."""
    try:
        return dict(_api(path))
    except UserError as error:
        if "HTTP 404" in str(error):
            return {}
        raise


def _api(path: str, method: str = "GET", body: object = None) -> Any:
    options = [] if body is None else ["--input", "-"]
    return json.loads(run_tool("gh", "api", path, "--method", method, *options, given=json.dumps(body)))
