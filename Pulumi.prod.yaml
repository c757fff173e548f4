# A stack for real traffic: three zones, autoscaling, alerts, and a store that outlives `pulumi destroy`.
config:
  tunedock:target: azure
  tunedock:azure:
    # Fill in these three, as in Pulumi.dev.yaml.
    # subscription: 00000000-0000-0000-0000-000000000000
    # admins: [00000000-0000-0000-0000-000000000000]
    # allowed_from: [203.0.113.0/24]
    location: eastus
    zones: [1, 2, 3]
    tier: Standard
    protect_data: true
    monitoring: true
    # alert_emails: [on-call@example.org]
    pools:
      gpu:
        vm_size: Standard_NC4as_T4_v3
        max_nodes: 5
  # To promote dev's archives: pulumi stack output store --stack dev
  # tunedock:source_store: https://ACCOUNT.file.core.windows.net/models
  tunedock:models: {}
  # tunedock:models:
  #   sentiment:
  #     release: releases/prod/sentiment.json
  #     replicas: 2
  #     max_replicas: 4
  #     exposure: internal
