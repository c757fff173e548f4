"""The workflows and the alert rules, as their own tools judge them."""

import json
import subprocess

import pytest

from tests.support.models import ROOT
from tunedock_infra.targets.aks import signals

pytestmark = pytest.mark.cluster
POD = 'job="tunedock",model="sentiment"'


def test_the_workflows_pass_actionlint():
    subprocess.run(["actionlint", *sorted(ROOT.glob(".github/workflows/*.yml"))], cwd=ROOT, check=True)


def series(ready="1x40", codes=None, fast="0+100x40"):
    """40 minutes of one pod, in promtool's notation."""
    values = {
        f"tunedock_ready{{{POD}}}": ready,
        f'tunedock_request_seconds_bucket{{{POD},le="1.0"}}': fast,
        f'tunedock_request_seconds_bucket{{{POD},le="10.0"}}': "0+100x40",
        f'tunedock_request_seconds_bucket{{{POD},le="+Inf"}}': "0+100x40",
    }
    for code, step in {200: 100, **(codes or {})}.items():
        values[f'tunedock_requests_total{{{POD},code="{code}"}}'] = f"0+{step}x40"
    return [{"series": name, "values": each} for name, each in values.items()]


@pytest.mark.parametrize(
    ("given", "firing"),
    [
        (series(codes={500: 1, 400: 50}), None),
        (series(ready="1x10 0x30"), "ModelDown"),
        (series(ready="1x10 stale"), "ModelDown"),
        (series(codes={503: 5}), "ModelFailing"),
        (series(codes={429: 5}), "ModelOverloaded"),
        (series(fast="0+50x40"), "ModelSlow"),
    ],
)
def test_each_alert_fires_for_its_own_trouble_only(tmp_path, given, firing):
    alerts = signals.alerts(["sentiment"])
    rules = [{"alert": each.name, "expr": each.expression, "for": f"{each.minutes}m"} for each in alerts]
    panels = signals.dashboard("test")["panels"]
    rules += [{"record": f"panel{each['id']}", "expr": each["targets"][0]["expr"]} for each in panels]
    (tmp_path / "rules.yaml").write_text(json.dumps({"groups": [{"name": "models", "rules": rules}]}))
    fired = [{"exp_labels": {"model": "sentiment"}}]
    expected = [
        {"eval_time": "35m", "alertname": each.name, "exp_alerts": fired * (each.name == firing)} for each in alerts
    ]
    test = {"interval": "1m", "input_series": given, "alert_rule_test": expected}
    (tmp_path / "test.yaml").write_text(json.dumps({"rule_files": ["rules.yaml"], "tests": [test]}))
    subprocess.run(["promtool", "test", "rules", "test.yaml"], cwd=tmp_path, check=True)
