"""Everything between a recipe and an archive: data, fitting, evaluation and packaging."""

import logging

import tunedock  # noqa: F401 (turns telemetry off before any model library loads)

# Wherever DeepSpeed is installed it is imported, and would announce itself on standard output.
logging.getLogger("DeepSpeed").addFilter(lambda record: record.levelno >= logging.ERROR)
