"""Pulumi components that put releases on Kubernetes."""
