- resources:ResourceGroup tunedock-dev, 2024-03-01:
    location: eastus
    tags:
      tunedock-stack: dev
- authorization:RoleAssignment cluster_admin-22222222-2222-2222-2222-222222222222, 2022-04-01:
    principalId: 22222222-2222-2222-2222-222222222222
    roleDefinitionId: /subscriptions/11111111-1111-1111-1111-111111111111/providers/Microsoft.Authorization/roleDefinitions/b1ff04bb-8a4e-4dc4-8eb5-8693973ce19b
    scope: /subscriptions/11111111-1111-1111-1111-111111111111/resourceGroups/tunedock-dev
- authorization:RoleAssignment cluster_user-22222222-2222-2222-2222-222222222222, 2022-04-01:
    principalId: 22222222-2222-2222-2222-222222222222
    roleDefinitionId: /subscriptions/11111111-1111-1111-1111-111111111111/providers/Microsoft.Authorization/roleDefinitions/4abbcc35-e782-43d8-92c5-2d3f1bd2253f
    scope: /subscriptions/11111111-1111-1111-1111-111111111111/resourceGroups/tunedock-dev
- authorization:RoleAssignment network_contributor, 2022-04-01:
    principalId: control-plane-principal
    principalType: ServicePrincipal
    roleDefinitionId: /subscriptions/11111111-1111-1111-1111-111111111111/providers/Microsoft.Authorization/roleDefinitions/4d97b98b-1d4f-4787-a291-c67834d212e7
    scope: /subscriptions/11111111-1111-1111-1111-111111111111/resourceGroups/group/providers/VirtualNetwork/network
- containerservice:AgentPool gpu2eee, 2025-09-01:
    agentPoolName: gpu2eee
    count: 0
    enableAutoScaling: true
    gpuProfile:
      driver: Install
    maxCount: 1
    maxPods: 60
    minCount: 0
    mode: User
    nodeLabels:
      kubernetes.azure.com/scalesetpriority: spot
      tunedock/pool: gpu
    nodeTaints:
    - nvidia.com/gpu=present:NoSchedule
    - kubernetes.azure.com/scalesetpriority=spot:NoSchedule
    osDiskSizeGB: 128
    osDiskType: Ephemeral
    osType: Linux
    resourceGroupName: tunedock-dev
    resourceName: aks
    scaleSetEvictionPolicy: Delete
    scaleSetPriority: Spot
    spotMaxPrice: -1
    type: VirtualMachineScaleSets
    vmSize: Standard_NC4as_T4_v3
    vnetSubnetID: /subscriptions/11111111-1111-1111-1111-111111111111/resourceGroups/group/providers/Subnet/nodes
- containerservice:ManagedCluster aks, 2025-09-01:
    aadProfile:
      enableAzureRBAC: true
      managed: true
    agentPoolProfiles:
    - count: 2
      enableAutoScaling: true
      maxCount: 5
      maxPods: 60
      minCount: 2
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
      vmSize: Standard_D4ads_v5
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
        enabled: false
    disableLocalAccounts: true
    dnsPrefix: tunedock-dev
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
    nodeResourceGroup: tunedock-dev-nodes
    oidcIssuerProfile:
      enabled: true
    resourceGroupName: tunedock-dev
    securityProfile:
      workloadIdentity:
        enabled: true
    sku:
      name: Base
      tier: Free
    storageProfile:
      fileCSIDriver:
        enabled: true
    tags:
      tunedock-stack: dev
    workloadAutoScalerProfile:
      keda:
        enabled: false
- managedidentity:UserAssignedIdentity control-plane, 2023-01-31:
    resourceGroupName: tunedock-dev
    tags:
      tunedock-stack: dev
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
    resourceGroupName: tunedock-dev
    shareDeleteRetentionPolicy:
      days: 14
      enabled: true
- storage:FileShare models, 2024-01-01:
    accountName: tunedock
    enabledProtocols: SMB
    resourceGroupName: tunedock-dev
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
    resourceGroupName: tunedock-dev
    sku:
      name: Premium_LRS
    tags:
      tunedock-stack: dev
- network:Subnet nodes, 2024-05-01:
    addressPrefix: 10.224.0.0/20
    privateEndpointNetworkPolicies: Disabled
    privateLinkServiceNetworkPolicies: Enabled
    resourceGroupName: tunedock-dev
    serviceEndpoints:
    - service: Microsoft.Storage
    virtualNetworkName: network
- network:VirtualNetwork network, 2024-05-01:
    addressSpace:
      addressPrefixes:
      - 10.224.0.0/20
    enableDdosProtection: false
    enableVmProtection: false
    resourceGroupName: tunedock-dev
    tags:
      tunedock-stack: dev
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
    resourceGroupName: tunedock-dev
    sku:
      name: Basic
    tags:
      tunedock-stack: dev
    zoneRedundancy: Disabled
