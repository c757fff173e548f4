"""Checks a request's body against Azure's REST specification, in the form of the JSON schemas generated from it.

`AZURE_SCHEMAS` names a clone of github.com/Azure/azure-resource-manager-schemas. Without it, nothing is checked.
"""

import functools
import json
import os
from pathlib import Path

from jsonschema import Draft7Validator

FOLDER = os.environ.get("AZURE_SCHEMAS")
# The names that Pulumi's SDK gives to some fields.
_ON_THE_WIRE = {
    "enableHttpsTrafficOnly": "supportsHttpsTrafficOnly",
    "networkRuleSet": "networkAcls",
    "maxNodeProvisionTime": "max-node-provision-time",
    "iPAddressOrRange": "value",
    "virtualNetworkResourceId": "id",
    "applicationType": "Application_Type",
    "flowType": "Flow_Type",
    "requestSource": "Request_Source",
    "ingestionMode": "IngestionMode",
    "workspaceResourceId": "WorkspaceResourceId",
    "roleType": "type",
}


@functools.cache
def _resources(namespace, version):
    """Each type's schema, and the file that its references point into."""
    found = {}
    for path in Path(FOLDER, "schemas", version).glob("*.json"):
        if path.name.lower().startswith(f"{namespace.lower()}."):
            file = json.loads(path.read_bytes())
            for group in (each for key, each in file.items() if key.endswith("resourceDefinitions")):
                found |= {each["properties"]["type"]["enum"][0].lower(): (each, file) for each in group.values()}
    return found


def problems(resource_type, version, name, body, flattened=False):
    """With `flattened`, the body is as Pulumi's SDK has it: with most `properties` objects merged into their parent."""
    known = _resources(resource_type.partition("/")[0], version).get(resource_type.lower())
    if known is None:
        return [f"{resource_type} has no API version {version}"]
    if "properties" in known[0]["required"] and not flattened:
        # The schemas require it of every resource, even where the specification does not.
        body = {"properties": {}} | body
    whole = body | {"name": name, "type": known[0]["properties"]["type"]["enum"][0], "apiVersion": version}
    return [f"{resource_type}{each}" for each in _Walk(known[1], flattened).check(whole, known[0], "")]


def problems_of_put(path, version, body):
    parts = path.rpartition("/providers/")[2].split("/")
    if "/providers/" not in path:
        return problems("Microsoft.Resources/resourceGroups", version, parts[-1], body)
    return problems("/".join([parts[0], *parts[1::2]]), version, parts[-1], body)


class _Walk:
    """A validator cannot do this alone: it would accept unknown fields, and any text in brackets as an expression."""

    def __init__(self, file, flattened):
        self._file, self._flattened = file, flattened

    def check(self, value, schema, path):
        schema = self._resolve(schema, value)
        fields = schema.get("properties", {})
        if self._flattened and isinstance(value, dict) and fields:
            value = _unflatten(value, fields)
        if self._flattened and path.endswith(".userAssignedIdentities"):
            value = {each: {} for each in value}
        own = {key: each for key, each in schema.items() if key not in ("properties", "items", "additionalProperties")}
        if path.endswith(".streams[0]"):
            # The specification leaves this enum open, which the schemas cannot say.
            own["enum"] = [*own["enum"], "Microsoft-PrometheusMetrics"]
        if path == ".name":
            # A child's pattern is written for a template, where its name follows its parent's.
            own["pattern"] = own.get("pattern", "").replace("^.*/", "^")
        yield from (f"{path}: {error.message}" for error in Draft7Validator(own).iter_errors(value))
        if isinstance(value, list):
            for index, item in enumerate(value):
                yield from self.check(item, schema.get("items", {}), f"{path}[{index}]")
        for key, item in value.items() if isinstance(value, dict) else ():
            if known := fields.get(key) or schema.get("additionalProperties"):
                yield from self.check(item, {} if known is True else known, f"{path}.{key}")
            elif fields and key not in fields:
                yield f"{path}.{key}: there is no such field"

    def _resolve(self, schema, value):
        """One schema with no reference or combinator at its top."""
        parts = [{key: each for key, each in schema.items() if key not in ("$ref", "allOf", "oneOf")}]
        if schema.get("$ref", "").startswith("#/definitions/"):
            parts.append(self._resolve(self._file["definitions"][schema["$ref"].rpartition("/")[2]], value))
        parts += [self._resolve(each, value) for each in schema.get("allOf", [])]
        options = [each for each in schema.get("oneOf", []) if not each.get("$ref", "").endswith("/expression")]
        if options := [self._resolve(each, value) for each in options]:
            parts.append(next((each for each in options if _is_chosen(each, value)), options[0]))
        merged = functools.reduce(dict.__or__, parts)
        merged["properties"] = {key: each for part in parts for key, each in part.get("properties", {}).items()}
        merged["required"] = sorted({key for part in parts for key in part.get("required", [])})
        return merged


def _is_chosen(option, value):
    """By its discriminator."""
    fixed = {key: each.get("enum") or [each.get("const")] for key, each in option["properties"].items()}
    fixed = {key: each[0] for key, each in fixed.items() if len(each) == 1 and each[0] and key in option["required"]}
    return not isinstance(value, dict) or fixed.items() <= value.items()


def _unflatten(value, fields):
    named = {key if key in fields else _ON_THE_WIRE.get(key, key): each for key, each in value.items()}
    if "properties" not in fields or "properties" in value:
        return named
    inner = {key: each for key, each in value.items() if key not in fields}
    return {key: each for key, each in value.items() if key in fields} | {"properties": inner}
