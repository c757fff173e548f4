"""Azure Machine Learning's REST API: assets, and an endpoint's traffic."""
