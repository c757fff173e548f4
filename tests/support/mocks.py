"""The whole Pulumi program, run against mocks."""

import asyncio
import contextlib
import contextvars
import json
import logging
import pickle
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from unittest import mock

import pulumi
import yaml
from google.protobuf.json_format import MessageToDict
from pulumi.runtime import mocks, rpc, settings, stack

from tests.support import azure_mocks
from tests.support.models import ROOT
from tunedock.release import GateResult, Release
from tunedock_infra.program import main


def write_release(folder, name="sentiment", digest="a", size=300_000_000, **fields):
    """A release file with no archive, which is all that a preview has."""
    values = {
        "task": "classification",
        "archive_format": 1,
        "labels": ["negative", "positive"],
        "scores": {"accuracy": 0.9},
        "gate": GateResult(rows=10, label_agreement=1, largest_probability_gap=0),
        "base_model": "base",
        "base_revision": None,
    }
    path = folder / "releases" / f"{name}.json"
    Release(name=name, digest=digest * 64, size=size, **values | fields).write(path)
    return f"releases/{name}.json"


def shipped(stack_name):
    """The settings in one of the project's own stack files."""
    config = yaml.safe_load((ROOT / f"Pulumi.{stack_name}.yaml").read_text())["config"]
    return {key.removeprefix("tunedock:"): value for key, value in config.items()}


def without_secrets(value, reveal=False):
    """Secrets are dropped, or with `reveal` shown as plain values."""
    if isinstance(value, dict) and rpc.is_rpc_secret(value):
        return without_secrets(value["value"], reveal) if reveal else "[secret]"
    if isinstance(value, dict):
        return {key: without_secrets(item, reveal) for key, item in value.items()}
    if isinstance(value, list):
        return [without_secrets(item, reveal) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value


@dataclass
class Resource:
    kind: str
    name: str
    urn: str
    inputs: dict
    plain_inputs: dict
    """What the state would hold in clear."""
    options: object


@dataclass
class Deployed:
    resources: list = field(default_factory=list)
    plain_outputs: dict = field(default_factory=dict)
    outputs: dict = field(default_factory=dict)
    messages: list = field(default_factory=list)

    def all(self, kind):
        return [each for each in self.resources if each.kind.endswith(f":{kind}") and each.options.custom]

    def one(self, kind, name=None):
        (found,) = (each for each in self.all(kind) if name in (None, each.name))
        return found

    def waits_for(self, resource):
        """Every resource that has to exist before this one, and is deleted only after it."""
        found, pending = [], [resource]
        while pending:
            options = pending.pop().options
            urns = {*options.dependencies, options.provider.rpartition("::")[0]} - {each.urn for each in found}
            pending += (direct := [each for each in self.resources if each.urn in urns])
            found += direct
        return found

    def in_clear(self):
        return json.dumps([self.plain_outputs, *(each.plain_inputs for each in self.resources)])

    def differs_from(self, other):
        """The kinds of resource that one of the two lacks, or gives other inputs."""
        mine, theirs = ({(each.kind, each.name): each.inputs for each in side.resources} for side in (self, other))
        return {key[0].rpartition(":")[2] for key in mine | theirs if mine.get(key) != theirs.get(key)}


def generated_name(name):
    return f"{name}-0a1b2c3d"


class _Cloud(pulumi.runtime.Mocks):
    def new_resource(self, args):
        state = dict(args.inputs)
        if args.typ.startswith("kubernetes:"):
            state["metadata"] = {"name": generated_name(args.name)} | state.get("metadata", {})
        if args.typ.endswith(":Service"):
            state["spec"] = {"clusterIP": "10.245.0.20"} | state["spec"]
            state["status"] = {"loadBalancer": {"ingress": [{"ip": "203.0.113.9"}]}}
        return azure_mocks.created(args.typ, args.name, state)

    def call(self, args):
        return azure_mocks.ANSWERS[args.token.rpartition(":")[2]]


class _Recorder(mocks.MockMonitor):
    def __init__(self, deployed):
        super().__init__(_Cloud())
        self.deployed = deployed

    def RegisterResource(self, request):
        response = super().RegisterResource(request)
        inputs = MessageToDict(request.object)
        revealed, plain = without_secrets(inputs, reveal=True), without_secrets(inputs)
        if secret_outputs := set(request.additionalSecretOutputs):
            # The mock monitor leaves out this step of the engine's.
            state = MessageToDict(response.object)
            secret = {rpc._special_sig_key: rpc._special_secret_sig}
            response.object.update({key: secret | {"value": state[key]} for key in secret_outputs & set(state)})
        self.deployed.resources.append(Resource(request.type, request.name, response.urn, revealed, plain, request))
        return response

    def RegisterResourceOutputs(self, request):
        if "pulumi:pulumi:Stack::" in request.urn:
            outputs = MessageToDict(request.outputs)
            self.deployed.outputs = without_secrets(outputs, reveal=True)
            self.deployed.plain_outputs = without_secrets(outputs)
        return super().RegisterResourceOutputs(request)


def deploy(folder, config, secrets=None, stack_name="test"):
    deployed = Deployed()
    values = {key: value if isinstance(value, str) else json.dumps(value) for key, value in config.items()}
    values = {f"tunedock:{key}": value for key, value in (values | (secrets or {})).items()}
    logger = logging.Logger("engine")
    logger.info = logger.warning = deployed.messages.append

    async def run():
        monitor = _Recorder(deployed)
        features = set(monitor.GetDeploymentInfo(None).supportedFeatures)
        names = {"project": "tunedock", "stack": stack_name, "dry_run": False}
        settings.reset_options()
        engine = mocks.MockEngine(logger)
        settings.configure(mocks.MockSettings(monitor=monitor, monitor_features=features, engine=engine, **names))
        pulumi.runtime.set_all_config(values, [f"tunedock:{key}" for key in secrets or {}])
        await stack.run_in_stack(main)

    # Pulumi keeps its settings in the context and takes over the thread's event loop, so each run gets its own.
    # It also wraps two of pickle's methods once more for each dynamic resource, which would pile up over the tests.
    originals = {name: getattr(pickle._Pickler, name) for name in ("_batch_setitems", "save_dict")}
    with contextlib.chdir(folder), mock.patch.multiple(pickle._Pickler, **originals), ThreadPoolExecutor(1) as pool:
        pool.submit(contextvars.Context().run, asyncio.run, run()).result()
    return deployed
