"""Everything between a recipe and an archive: data, fitting, evaluation and packaging."""

import logging
import os

import tunedock  # noqa: F401 (turns telemetry off before any model library loads)

# oneDNN and torch each keep a kernel for the last 1,024 shapes. Those lie between large freed blocks, and with texts of
# many lengths the heap grows by gigabytes.
os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "128")
os.environ.setdefault("LRU_CACHE_CAPACITY", "128")
# Wherever DeepSpeed is installed it is imported, and would announce itself on standard output.
logging.getLogger("DeepSpeed").addFilter(lambda record: record.levelno >= logging.ERROR)
