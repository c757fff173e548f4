"""Pulumi's entry point."""

from tunedock_infra.program import main

main()
