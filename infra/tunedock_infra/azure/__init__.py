"""The Azure resources that the `azure` and `azureml` targets share."""
