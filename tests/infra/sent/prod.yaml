- resources:ResourceGroup tunedock-prod, 2024-03-01:
    location: eastus
    tags:
      tunedock-stack: prod
- authorization:RoleAssignment cluster_admin-22222222-2222-2222-2222-222222222222, 2022-04-01:
    principalId: 22222222-2222-2222-2222-222222222222
    roleDefinitionId: /subscriptions/11111111-1111-1111-1111-111111111111/providers/Microsoft.Authorization/roleDefinitions/b1ff04bb-8a4e-4dc4-8eb5-8693973ce19b
    scope: /subscriptions/11111111-1111-1111-1111-111111111111/resourceGroups/tunedock-prod
- authorization:RoleAssignment cluster_user-22222222-2222-2222-2222-222222222222, 2022-04-01:
    principalId: 22222222-2222-2222-2222-222222222222
    roleDefinitionId: /subscriptions/11111111-1111-1111-1111-111111111111/providers/Microsoft.Authorization/roleDefinitions/4abbcc35-e782-43d8-92c5-2d3f1bd2253f
    scope: /subscriptions/11111111-1111-1111-1111-111111111111/resourceGroups/tunedock-prod
- authorization:RoleAssignment network_contributor, 2022-04-01:
    principalId: control-plane-principal
    principalType: ServicePrincipal
    roleDefinitionId: /subscriptions/11111111-1111-1111-1111-111111111111/providers/Microsoft.Authorization/roleDefinitions/4d97b98b-1d4f-4787-a291-c67834d212e7
    scope: /subscriptions/11111111-1111-1111-1111-111111111111/resourceGroups/group/providers/VirtualNetwork/network
- containerservice:AgentPool gpuc80c, 2025-09-01:
    agentPoolName: gpuc80c
    availabilityZones:
    - '1'
    - '2'
    - '3'
    count: 0
    enableAutoScaling: true
    gpuProfile:
      driver: Install
    maxCount: 5
    maxPods: 60
    minCount: 0
    mode: User
    nodeLabels:
      tunedock/pool: gpu
    nodeTaints:
    - nvidia.com/gpu=present:NoSchedule
    osDiskSizeGB: 128
    osDiskType: Ephemeral
    osType: Linux
    resourceGroupName: tunedock-prod
    resourceName: aks
    type: VirtualMachineScaleSets
    upgradeSettings:
      maxSurge: '1'
    vmSize: Standard_NC4as_T4_v3
    vnetSubnetID: /subscriptions/11111111-1111-1111-1111-111111111111/resourceGroups/group/providers/Subnet/nodes
- containerservice:ManagedCluster aks, 2025-09-01:
    aadProfile:
      enableAzureRBAC: true
      managed: true
    agentPoolProfiles:
    - availabilityZones:
      - '1'
      - '2'
      - '3'
      count: 3
      enableAutoScaling: true
      maxCount: 5
      maxPods: 60
      minCount: 3
      mode: System
      name: system
      nodeLabels:
        tunedock/pool: system
      osDiskSizeGB: 128
      osDiskType: Ephemeral
      osType: Linux
      type: VirtualMachineScaleSets
      upgradeSettings:
        maxSurge: '1'
      vmSize: Standard_D4ds_v5
      vnetSubnetID: /subscriptions/11111111-1111-1111-1111-111111111111/resourceGroups/group/providers/Subnet/nodes
    apiServerAccessProfile:
      authorizedIPRanges:
      - 203.0.113.0/24
      - 198.51.100.7/32
      disableRunCommand: true
    autoScalerProfile:
      maxNodeProvisionTime: 20m
    autoUpgradeProfile:
      nodeOSUpgradeChannel: NodeImage
      upgradeChannel: patch
    azureMonitorProfile:
      metrics:
        enabled: true
    disableLocalAccounts: true
    dnsPrefix: tunedock-prod
    enableRBAC: true
    identity:
      type: UserAssigned
      userAssignedIdentities:
      - /subscriptions/11111111-1111-1111-1111-111111111111/resourceGroups/group/providers/UserAssignedIdentity/control-plane
    networkProfile:
      dnsServiceIP: 10.245.0.10
      loadBalancerSku: standard
      networkDataplane: cilium
      networkPlugin: azure
      networkPluginMode: overlay
      networkPolicy: cilium
      podCidr: 10.244.0.0/16
      serviceCidr: 10.245.0.0/16
    nodeResourceGroup: tunedock-prod-nodes
    oidcIssuerProfile:
      enabled: true
    resourceGroupName: tunedock-prod
    securityProfile:
      workloadIdentity:
        enabled: true
    sku:
      name: Base
      tier: Standard
    storageProfile:
      fileCSIDriver:
        enabled: true
    tags:
      tunedock-stack: prod
    workloadAutoScalerProfile:
      keda:
        enabled: true
- managedidentity:UserAssignedIdentity control-plane, 2023-01-31:
    resourceGroupName: tunedock-prod
    tags:
      tunedock-stack: prod
- authorization:RoleAssignment file_writer-22222222-2222-2222-2222-222222222222, 2022-04-01:
    principalId: 22222222-2222-2222-2222-222222222222
    roleDefinitionId: /subscriptions/11111111-1111-1111-1111-111111111111/providers/Microsoft.Authorization/roleDefinitions/69566ab7-960f-475b-8e7c-b3118f30c6bd
    scope: /subscriptions/11111111-1111-1111-1111-111111111111/resourceGroups/group/providers/StorageAccount/tunedock
- authorization:RoleAssignment storage_key_operator, 2022-04-01:
    principalId: kubelet
    principalType: ServicePrincipal
    roleDefinitionId: /subscriptions/11111111-1111-1111-1111-111111111111/providers/Microsoft.Authorization/roleDefinitions/81a9662b-bebf-436f-a333-f67b29880f12
    scope: /subscriptions/11111111-1111-1111-1111-111111111111/resourceGroups/group/providers/StorageAccount/tunedock
- storage:FileServiceProperties files, 2024-01-01:
    accountName: tunedock
    fileServicesName: default
    resourceGroupName: tunedock-prod
    shareDeleteRetentionPolicy:
      days: 14
      enabled: true
- storage:FileShare models, 2024-01-01:
    accountName: tunedock
    enabledProtocols: SMB
    resourceGroupName: tunedock-prod
    shareName: models
    shareQuota: 100
- storage:StorageAccount tunedock, 2024-01-01:
    allowBlobPublicAccess: false
    allowSharedKeyAccess: true
    enableHttpsTrafficOnly: true
    kind: FileStorage
    minimumTlsVersion: TLS1_2
    networkRuleSet:
      bypass: None
      defaultAction: Deny
      ipRules:
      - iPAddressOrRange: 203.0.113.0/24
      - iPAddressOrRange: 198.51.100.7
      virtualNetworkRules:
      - virtualNetworkResourceId: /subscriptions/11111111-1111-1111-1111-111111111111/resourceGroups/group/providers/Subnet/nodes
    resourceGroupName: tunedock-prod
    sku:
      name: Premium_ZRS
    tags:
      tunedock-stack: prod
- alertsmanagement:PrometheusRuleGroup models, 2023-03-01:
    enabled: true
    interval: PT1M
    resourceGroupName: tunedock-prod
    rules:
    - actions: []
      alert: ModelDown
      annotations:
        description: No replica of the model is ready.
      enabled: true
      expression: label_replace(absent(tunedock_ready{job="tunedock",model="sentiment"} == 1), "model", "sentiment", "", "")
      for: PT5M
      resolveConfiguration:
        autoResolved: true
        timeToResolve: PT10M
      severity: 1
    - actions: []
      alert: ModelFailing
      annotations:
        description: Over 2% of requests fail.
      enabled: true
      expression: sum by (model) (rate(tunedock_requests_total{job="tunedock",code=~"5.."}[5m])) / sum by (model) (rate(tunedock_requests_total{job="tunedock",code=~".*"}[5m])) > 0.02
      for: PT5M
      resolveConfiguration:
        autoResolved: true
        timeToResolve: PT10M
      severity: 2
    - actions: []
      alert: ModelOverloaded
      annotations:
        description: Requests are refused. Add replicas.
      enabled: true
      expression: sum by (model) (rate(tunedock_requests_total{job="tunedock",code=~"429"}[5m])) / sum by (model) (rate(tunedock_requests_total{job="tunedock",code=~".*"}[5m])) > 0.01
      for: PT10M
      resolveConfiguration:
        autoResolved: true
        timeToResolve: PT10M
      severity: 2
    - actions: []
      alert: ModelSlow
      annotations:
        description: One request in twenty takes over 5 seconds.
      enabled: true
      expression: histogram_quantile(0.95, sum by (model, le) (rate(tunedock_request_seconds_bucket{job="tunedock"}[5m]))) > 5
      for: PT15M
      resolveConfiguration:
        autoResolved: true
        timeToResolve: PT10M
      severity: 3
    scopes:
    - /subscriptions/11111111-1111-1111-1111-111111111111/resourceGroups/group/providers/AzureMonitorWorkspace/metrics
    tags:
      tunedock-stack: prod
- authorization:RoleAssignment metrics_reader, 2022-04-01:
    principalId: keda-principal
    principalType: ServicePrincipal
    roleDefinitionId: /subscriptions/11111111-1111-1111-1111-111111111111/providers/Microsoft.Authorization/roleDefinitions/b0d8363b-8ddd-447d-831f-62ca05bff136
    scope: /subscriptions/11111111-1111-1111-1111-111111111111/resourceGroups/group/providers/AzureMonitorWorkspace/metrics
- authorization:RoleAssignment metrics_reader-22222222-2222-2222-2222-222222222222, 2022-04-01:
    principalId: 22222222-2222-2222-2222-222222222222
    roleDefinitionId: /subscriptions/11111111-1111-1111-1111-111111111111/providers/Microsoft.Authorization/roleDefinitions/b0d8363b-8ddd-447d-831f-62ca05bff136
    scope: /subscriptions/11111111-1111-1111-1111-111111111111/resourceGroups/group/providers/AzureMonitorWorkspace/metrics
- dashboard:Dashboard models, 2024-11-01-preview:
    resourceGroupName: tunedock-prod
    tags:
      tunedock-stack: prod
- dashboard:DashboardDefinition models, 2025-09-01-preview:
    dashboardName: models
    definitionName: default
    properties:
      serializedData: '{"title": "tunedock-prod", "schemaVersion": 39, "time": {"from": "now-6h", "to": "now"}, "templating": {"list": [{"name": "source", "type": "datasource", "query": "prometheus"}]},
        "panels": [{"id": 1, "type": "timeseries", "title": "Requests", "datasource": {"type": "prometheus", "uid": "${source}"}, "gridPos": {"x": 0, "y": 0, "w": 12, "h": 8}, "fieldConfig": {"defaults":
        {"unit": "reqps", "min": 0}, "overrides": []}, "targets": [{"refId": "A", "datasource": {"type": "prometheus", "uid": "${source}"}, "expr": "sum by (model, code) (rate(tunedock_requests_total{job=\"tunedock\"}[5m]))",
        "legendFormat": "{{model}} {{code}}"}]}, {"id": 2, "type": "timeseries", "title": "Ready replicas", "datasource": {"type": "prometheus", "uid": "${source}"}, "gridPos": {"x": 12, "y": 0, "w": 12,
        "h": 8}, "fieldConfig": {"defaults": {"unit": "none", "min": 0}, "overrides": []}, "targets": [{"refId": "A", "datasource": {"type": "prometheus", "uid": "${source}"}, "expr": "sum by (model) (tunedock_ready{job=\"tunedock\"})",
        "legendFormat": "{{model}}"}]}, {"id": 3, "type": "timeseries", "title": "Median latency", "datasource": {"type": "prometheus", "uid": "${source}"}, "gridPos": {"x": 0, "y": 8, "w": 12, "h": 8},
        "fieldConfig": {"defaults": {"unit": "s", "min": 0}, "overrides": []}, "targets": [{"refId": "A", "datasource": {"type": "prometheus", "uid": "${source}"}, "expr": "histogram_quantile(0.5, sum by
        (model, le) (rate(tunedock_request_seconds_bucket{job=\"tunedock\"}[5m])))", "legendFormat": "{{model}}"}]}, {"id": 4, "type": "timeseries", "title": "95th percentile latency", "datasource": {"type":
        "prometheus", "uid": "${source}"}, "gridPos": {"x": 12, "y": 8, "w": 12, "h": 8}, "fieldConfig": {"defaults": {"unit": "s", "min": 0}, "overrides": []}, "targets": [{"refId": "A", "datasource":
        {"type": "prometheus", "uid": "${source}"}, "expr": "histogram_quantile(0.95, sum by (model, le) (rate(tunedock_request_seconds_bucket{job=\"tunedock\"}[5m])))", "legendFormat": "{{model}}"}]},
        {"id": 5, "type": "timeseries", "title": "Requests in flight", "datasource": {"type": "prometheus", "uid": "${source}"}, "gridPos": {"x": 0, "y": 16, "w": 12, "h": 8}, "fieldConfig": {"defaults":
        {"unit": "none", "min": 0}, "overrides": []}, "targets": [{"refId": "A", "datasource": {"type": "prometheus", "uid": "${source}"}, "expr": "sum by (model) (tunedock_requests_in_flight{job=\"tunedock\"})",
        "legendFormat": "{{model}}"}]}, {"id": 6, "type": "timeseries", "title": "Replicas by release", "datasource": {"type": "prometheus", "uid": "${source}"}, "gridPos": {"x": 12, "y": 16, "w": 12, "h":
        8}, "fieldConfig": {"defaults": {"unit": "none", "min": 0}, "overrides": []}, "targets": [{"refId": "A", "datasource": {"type": "prometheus", "uid": "${source}"}, "expr": "count by (model, digest)
        (tunedock_model_info{job=\"tunedock\"})", "legendFormat": "{{model}} {{digest}}"}]}]}'
    resourceGroupName: tunedock-prod
- managedidentity:FederatedIdentityCredential keda, 2023-01-31:
    audiences:
    - api://AzureADTokenExchange
    issuer: https://issuer.invalid
    resourceGroupName: tunedock-prod
    resourceName: keda
    subject: system:serviceaccount:kube-system:keda-operator
- managedidentity:UserAssignedIdentity keda, 2023-01-31:
    resourceGroupName: tunedock-prod
    tags:
      tunedock-stack: prod
- monitor:AzureMonitorWorkspace metrics, 2023-04-03:
    resourceGroupName: tunedock-prod
    tags:
      tunedock-stack: prod
- monitor:DataCollectionEndpoint metrics, 2022-06-01:
    kind: Linux
    networkAcls:
      publicNetworkAccess: Enabled
    resourceGroupName: tunedock-prod
    tags:
      tunedock-stack: prod
- monitor:DataCollectionRule metrics, 2022-06-01:
    dataCollectionEndpointId: /subscriptions/11111111-1111-1111-1111-111111111111/resourceGroups/group/providers/DataCollectionEndpoint/metrics
    dataFlows:
    - destinations:
      - workspace
      streams:
      - Microsoft-PrometheusMetrics
    dataSources:
      prometheusForwarder:
      - name: cluster
        streams:
        - Microsoft-PrometheusMetrics
    destinations:
      monitoringAccounts:
      - accountResourceId: /subscriptions/11111111-1111-1111-1111-111111111111/resourceGroups/group/providers/AzureMonitorWorkspace/metrics
        name: workspace
    kind: Linux
    resourceGroupName: tunedock-prod
    tags:
      tunedock-stack: prod
- monitor:DataCollectionRuleAssociation metrics, 2022-06-01:
    dataCollectionRuleId: /subscriptions/11111111-1111-1111-1111-111111111111/resourceGroups/group/providers/DataCollectionRule/metrics
    resourceUri: /subscriptions/11111111-1111-1111-1111-111111111111/resourceGroups/group/providers/ManagedCluster/aks
- network:Subnet nodes, 2024-05-01:
    addressPrefix: 10.224.0.0/20
    privateEndpointNetworkPolicies: Disabled
    privateLinkServiceNetworkPolicies: Enabled
    resourceGroupName: tunedock-prod
    serviceEndpoints:
    - service: Microsoft.Storage
    virtualNetworkName: network
- network:VirtualNetwork network, 2024-05-01:
    addressSpace:
      addressPrefixes:
      - 10.224.0.0/20
    enableDdosProtection: false
    enableVmProtection: false
    resourceGroupName: tunedock-prod
    tags:
      tunedock-stack: prod
- authorization:RoleAssignment acr_pull, 2022-04-01:
    principalId: kubelet
    principalType: ServicePrincipal
    roleDefinitionId: /subscriptions/11111111-1111-1111-1111-111111111111/providers/Microsoft.Authorization/roleDefinitions/7f951dda-4ed3-4680-a7ca-43fe172d538d
    scope: /subscriptions/11111111-1111-1111-1111-111111111111/resourceGroups/group/providers/Registry/tunedock
- containerregistry:Registry tunedock, 2023-01-01-preview:
    adminUserEnabled: false
    anonymousPullEnabled: false
    networkRuleBypassOptions: AzureServices
    publicNetworkAccess: Enabled
    resourceGroupName: tunedock-prod
    sku:
      name: Standard
    tags:
      tunedock-stack: prod
    zoneRedundancy: Disabled
