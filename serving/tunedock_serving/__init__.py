"""Everything that the serving image runs: predictors, the TorchServe handler, archives and the gateway."""

import tunedock  # noqa: F401 (turns telemetry off before any model library loads)
