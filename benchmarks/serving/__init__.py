"""tunedock's server beside its peers, one after another on the same cores. See docs/benchmarks.md."""
