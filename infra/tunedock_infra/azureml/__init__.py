"""Azure Machine Learning: the model registry, and the target that needs no cluster."""
