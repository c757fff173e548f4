"""The `azure` target: everything that a stack provisions around the Kubernetes half."""
