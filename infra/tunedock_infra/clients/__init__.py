"""Clients of the services that tunedock calls itself, outside Pulumi's providers."""
