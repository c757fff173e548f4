import re

import pytest
import yaml

from tests.support.models import ROOT
from tunedock_infra.stack.config.azure import AzureTarget, Pool
from tunedock_infra.stack.config.azureml import AzureMlTarget, RegistryConfig
from tunedock_infra.stack.config.existing import GpuNodes, KubernetesTarget
from tunedock_infra.stack.config.model import Canary, ModelConfig
from tunedock_infra.stack.config.training import TrainingConfig
from tunedock_infra.stack.config.whole import StackConfig
from tunedock_infra.stack.instances import INSTANCES
from tunedock_infra.stack.machines import MACHINES
from tunedock_infra.stack.secrets import SECRETS

TABLES = {
    "Top level": StackConfig,
    "`models.NAME`": ModelConfig,
    "`models.NAME.canary`": Canary,
    "`kubernetes`": KubernetesTarget,
    "`kubernetes.gpu_nodes`": GpuNodes,
    "`azure`": AzureTarget,
    "`azure.pools.NAME`": Pool,
    "`azureml`": AzureMlTarget,
    "`training`": TrainingConfig,
    "`registry`": RegistryConfig,
}


def section(heading):
    return (ROOT / "docs/stack.md").read_text().split(f"\n## {heading}\n")[1].split("\n## ")[0]


def rows(heading):
    return dict(re.findall(r"(?m)^\| `(\w+)` \|(.*?)\|", section(heading)))


@pytest.mark.parametrize("heading", TABLES)
def test_a_table_has_every_setting_with_its_default(heading):
    def default(field):
        value = "required" if field.is_required() else field.get_default(call_default_factory=True)
        return "None" if value in ([], {}) else str(value)

    documented = {key: str(yaml.safe_load(cell.strip(" `"))) for key, cell in rows(heading).items()}
    assert documented == {key: default(field) for key, field in TABLES[heading].model_fields.items()}


def test_every_secret_and_vm_size_is_listed():
    assert set(rows("Secrets")) == set(SECRETS)
    assert set(re.findall(r"`(Standard_\w+)`", section("VM sizes"))) == set(MACHINES)
    assert set(re.findall(r"`(Standard_\w+)`", section("VM sizes of endpoints"))) == set(INSTANCES)
