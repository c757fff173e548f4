"""The Kubernetes half, which every target shares."""
