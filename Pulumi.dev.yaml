# A cheap stack: one spot T4 that pods share, and no way in from outside. README.md has the first steps.
config:
  tunedock:target: azure
  tunedock:azure:
    # Fill in these three.
    # subscription: 00000000-0000-0000-0000-000000000000   # az account show --query id
    # admins: [00000000-0000-0000-0000-000000000000]       # az ad signed-in-user show --query id
    # allowed_from: [203.0.113.0/24]                       # your public addresses, or `anywhere` for hosted CI
    location: eastus
    # The cheapest size and tier that will do. The size cannot change once the cluster exists.
    system_vm_size: Standard_D4ads_v5
    container_registry_tier: Basic
    pools:
      gpu:
        vm_size: Standard_NC4as_T4_v3
        spot: true
        max_nodes: 1
        time_slices: 3
  tunedock:models: {}
  # tunedock:models:
  #   sentiment:
  #     release: releases/sentiment.json
  #     replicas: 1   # 0 parks the model, which frees its GPU
