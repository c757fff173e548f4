# A cheap stack: one spot T4 that pods share, and no way in from outside. docs/azure.md has the first steps.
config:
  tunedock:target: azure
  tunedock:azure:
    # Fill in these three.
    # subscription: 00000000-0000-0000-0000-000000000000   # az account show --query id
    # admins: [00000000-0000-0000-0000-000000000000]       # az ad signed-in-user show --query id
    # allowed_from: [203.0.113.0/24]                       # your public addresses, or `anywhere` for hosted CI
    location: eastus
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
