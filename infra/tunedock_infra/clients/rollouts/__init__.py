"""Waiting for a Deployment's rollout through kubectl, and giving up as soon as it has plainly failed."""

from tunedock_infra.clients.rollouts.watch import watching

__all__ = ["watching"]
