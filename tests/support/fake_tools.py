"""`gh`, `az` and `pulumi` as far as `tunedock ci` uses them, in place of running those programs."""

import json
import re
from pathlib import Path
from subprocess import CompletedProcess

import yaml

from tests.support.azure_mocks import ADMIN, SUBSCRIPTION, TENANT

PREFIX = "repo:team@12/models@34"


class Refused(Exception):
    pass


class FakeTools:
    def __init__(self):
        self.repository = {"full_name": "team/models", "id": 34, "default_branch": "main"}
        self.repository["permissions"] = {"admin": True}
        self.claim = {"use_default": True, "use_immutable_subject": False, "sub_claim_prefix": PREFIX}
        self.plan_has_reviewers, self.ignores_reviewers = True, False
        self.environment, self.branches, self.variables = None, [], {}
        self.unregistered, self.stacks, self.state_refusals = {"Microsoft.KeyVault"}, {}, 0

    def run(self, command, input, env, **_):
        try:
            answer = getattr(self, Path(command[0]).name)(*command[1:], body=input, environment=env or {})
        except Refused as error:
            return CompletedProcess(command, 1, "", str(error))
        return CompletedProcess(command, 0, "" if answer is None else json.dumps(answer), "")

    def gh(self, *arguments, body, environment):
        match arguments:
            case "variable", "list", *_:
                return [{"name": name, "value": value} for name, value in self.variables.items()]
            case "variable", "set", name, *_, value:
                self.variables[name] = value
                return None
        return self._github(arguments[3], arguments[1].removeprefix("repos/team/models/"), json.loads(body))

    def _github(self, method, path, body):
        match method, path:
            case "GET", "repos/{owner}/{repo}":
                return self.repository
            case "GET", "user":
                return {"id": 7}
            case "GET", "actions/oidc/customization/sub":
                return self.claim
            case "GET", "environments/prod" if self.environment:
                return self.environment
            case "PUT", "environments/prod":
                if not self.plan_has_reviewers:
                    raise Refused("gh: Please ensure the billing plan supports the required reviewers rule. (HTTP 422)")
                rules = [{"type": "required_reviewers", "reviewers": body["reviewers"]}] * (not self.ignores_reviewers)
                self.environment = {"protection_rules": rules} | body
                return self.environment
            case "GET", "environments/prod/deployment-branch-policies":
                return {"branch_policies": self.branches}
            case "POST", "environments/prod/deployment-branch-policies":
                self.branches.append(body)
                return body
        raise Refused("gh: Not Found (HTTP 404)")

    def az(self, *arguments, **_):
        match arguments:
            case "account", "show", *_:
                return {"id": SUBSCRIPTION, "tenantId": TENANT}
            case "ad", "signed-in-user", "show", *_:
                return {"id": ADMIN}
            case "provider", "list", *_:
                return [{"namespace": name, "registrationState": "NotRegistered"} for name in self.unregistered]
            case "provider", "register", "--namespace", name, *_:
                return self.unregistered.remove(name)
        raise AssertionError(arguments)

    def pulumi(self, *arguments, body, environment):
        backend = environment.get("PULUMI_BACKEND_URL")
        if backend and self.state_refusals:
            self.state_refusals -= 1
            raise Refused("error: could not list bucket:\nRESPONSE 403: AuthorizationPermissionMismatch")
        match arguments:
            case "stack", "ls", *_:
                return self.stacks.get(backend, [])
            case "stack", "init", name, "--secrets-provider", provider, *_:
                assert backend not in self.stacks and environment["AZURE_TOKEN_CREDENTIALS"] == "AzureCLICredential"
                self.stacks[backend] = [{"name": name}]
                return _edit(name, lambda content: content.update(secretsprovider=provider))
            case "config", "set", "--stack", name, "--plaintext", "--path", path, value, _:
                assert self.stacks[backend] == [{"name": name}]
                return _edit(name, lambda content: _set(content["config"]["tunedock:azure"], path, value))
        raise AssertionError(arguments)


def _edit(stack, change):
    path = Path(f"Pulumi.{stack}.yaml")
    change(content := yaml.safe_load(path.read_text()))
    path.write_text(yaml.safe_dump(content))


def _set(azure, path, value):
    key, index = re.fullmatch(r"azure\.(\w+)(?:\[(\d+)])?", path).groups()
    if index is None:
        azure[key] = value
    else:
        azure.setdefault(key, [])[int(index) : int(index) + 1] = [value]
