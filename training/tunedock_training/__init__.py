"""Everything between a recipe and an archive: data, fitting, evaluation and packaging."""

import tunedock  # noqa: F401 (turns telemetry off before any model library loads)
