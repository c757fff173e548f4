"""The alert rules and the dashboard, as queries over the gateways' metrics."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from tunedock_infra.kubernetes.scaling import JOB

_ALL = f'job="{JOB}"'


class Alert(NamedTuple):
    name: str
    expression: str
    minutes: int
    """How long it has to hold."""
    severity: int
    """From 0, the gravest, to 4."""
    summary: str


def _rate(codes: str = ".*") -> str:
    return f'sum by (model) (rate(tunedock_requests_total{{{_ALL},code=~"{codes}"}}[5m]))'


def _latency(quantile: float) -> str:
    return f"histogram_quantile({quantile}, sum by (model, le) (rate(tunedock_request_seconds_bucket{{{_ALL}}}[5m])))"


def alerts(models: Sequence[str]) -> list[Alert]:
    """One rule finds every model that is down, also one whose pods are gone and so report nothing."""
    down = " or ".join(
        f'label_replace(absent(tunedock_ready{{{_ALL},model="{model}"}} == 1), "model", "{model}", "", "")'
        for model in models
    )
    return [
        *([Alert("ModelDown", down, 5, 1, "No replica of the model is ready.")] if models else []),
        Alert("ModelFailing", f"{_rate('5..')} / {_rate()} > 0.02", 5, 2, "Over 2% of requests fail."),
        Alert("ModelOverloaded", f"{_rate('429')} / {_rate()} > 0.01", 10, 2, "Requests are refused. Add replicas."),
        Alert("ModelSlow", f"{_latency(0.95)} > 5", 15, 3, "One request in twenty takes over 5 seconds."),
    ]


_PANELS = [
    ("Requests", "reqps", f"sum by (model, code) (rate(tunedock_requests_total{{{_ALL}}}[5m]))", "{{model}} {{code}}"),
    ("Ready replicas", "none", f"sum by (model) (tunedock_ready{{{_ALL}}})", "{{model}}"),
    ("Median latency", "s", _latency(0.5), "{{model}}"),
    ("95th percentile latency", "s", _latency(0.95), "{{model}}"),
    ("Requests in flight", "none", f"sum by (model) (tunedock_requests_in_flight{{{_ALL}}})", "{{model}}"),
    (
        "Replicas by release",
        "none",
        f"count by (model, digest) (tunedock_model_info{{{_ALL}}})",
        "{{model}} {{digest}}",
    ),
]


def dashboard(title: str) -> dict[str, Any]:
    """In Grafana's JSON model."""
    source = {"type": "prometheus", "uid": "${source}"}
    return {
        "title": title,
        "schemaVersion": 39,
        "time": {"from": "now-6h", "to": "now"},
        "templating": {"list": [{"name": "source", "type": "datasource", "query": "prometheus"}]},
        "panels": [
            {
                "id": number + 1,
                "type": "timeseries",
                "title": name,
                "datasource": source,
                "gridPos": {"x": number % 2 * 12, "y": number // 2 * 8, "w": 12, "h": 8},
                "fieldConfig": {"defaults": {"unit": unit, "min": 0}, "overrides": []},
                "targets": [{"refId": "A", "datasource": source, "expr": query, "legendFormat": legend}],
            }
            for number, (name, unit, query, legend) in enumerate(_PANELS)
        ],
    }
