"""The Kubernetes objects that serve models, on any cluster."""
