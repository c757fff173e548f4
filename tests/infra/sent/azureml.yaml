- resources:ResourceGroup tunedock-azureml, 2024-03-01:
    location: eastus
    tags:
      tunedock-stack: azureml
- authorization:RoleAssignment sentiment-33333333-3333-3333-3333-333333333333, 2022-04-01:
    principalId: 33333333-3333-3333-3333-333333333333
    roleDefinitionId: /subscriptions/11111111-1111-1111-1111-111111111111/resourceGroups/group/providers/RoleDefinition/caller
    scope: /subscriptions/11111111-1111-1111-1111-111111111111/resourceGroups/group/providers/OnlineEndpoint/sentiment
- machinelearningservices:OnlineDeployment sentiment--r-aaaaaaaaaaaa-00000000, 2025-12-01:
    deploymentName: r-aaaaaaaaaaaa-00000000
    endpointName: sentiment
    properties:
      appInsightsEnabled: true
      egressPublicNetworkAccess: Enabled
      endpointComputeType: Managed
      environmentId: /subscriptions/11111111-1111-1111-1111-111111111111/resourceGroups/group/providers/Microsoft.MachineLearningServices/workspaces/tunedock/environments/tunedock-azureml-cpu/versions/1
      environmentVariables:
        TUNEDOCK_COMMAND: serve '$AZUREML_MODEL_DIR/aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa.mar' --digest=aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa --name=sentiment
          --host=0.0.0.0 --port=8080 --workers=3 --threads=1 --batch-size=128 --batch-delay-ms=0 --drain-seconds=5 --no-auth
      instanceType: Standard_D4as_v4
      livenessProbe:
        failureThreshold: 60
        initialDelay: PT10S
        period: PT15S
        successThreshold: 1
        timeout: PT5S
      model: /subscriptions/11111111-1111-1111-1111-111111111111/resourceGroups/group/providers/Microsoft.MachineLearningServices/workspaces/tunedock/models/sentiment/versions/1
      readinessProbe:
        failureThreshold: 60
        initialDelay: PT10S
        period: PT15S
        successThreshold: 1
        timeout: PT5S
      requestSettings:
        maxConcurrentRequestsPerInstance: 500
        maxQueueWait: PT0.5S
        requestTimeout: PT3M
      scaleSettings:
        scaleType: Default
    resourceGroupName: group
    sku:
      capacity: 1
      name: Default
    tags:
      tunedock-stack: azureml
    workspaceName: tunedock
- machinelearningservices:OnlineEndpoint sentiment, 2025-12-01:
    endpointName: sentiment-8db40e8795
    identity:
      type: SystemAssigned
    properties:
      authMode: AADToken
      publicNetworkAccess: Enabled
    resourceGroupName: group
    tags:
      tunedock-stack: azureml
    workspaceName: tunedock
- authorization:RoleAssignment pull-sentiment, 2022-04-01:
    principalId: endpoint-principal
    principalType: ServicePrincipal
    roleDefinitionId: /subscriptions/11111111-1111-1111-1111-111111111111/providers/Microsoft.Authorization/roleDefinitions/7f951dda-4ed3-4680-a7ca-43fe172d538d
    scope: /subscriptions/11111111-1111-1111-1111-111111111111/resourceGroups/group/providers/Registry/tunedock
- containerregistry:Registry tunedock, 2023-01-01-preview:
    adminUserEnabled: false
    anonymousPullEnabled: false
    networkRuleBypassOptions: AzureServices
    publicNetworkAccess: Enabled
    resourceGroupName: tunedock-azureml
    sku:
      name: Standard
    tags:
      tunedock-stack: azureml
    zoneRedundancy: Disabled
- applicationinsights:Component insights, 2020-02-02:
    applicationType: web
    flowType: Bluefield
    ingestionMode: LogAnalytics
    kind: web
    publicNetworkAccessForIngestion: Enabled
    publicNetworkAccessForQuery: Enabled
    requestSource: rest
    resourceGroupName: tunedock-azureml
    tags:
      tunedock-stack: azureml
    workspaceResourceId: /subscriptions/11111111-1111-1111-1111-111111111111/resourceGroups/group/providers/Workspace/logs
- authorization:RoleAssignment blob_writer-22222222-2222-2222-2222-222222222222, 2022-04-01:
    principalId: 22222222-2222-2222-2222-222222222222
    roleDefinitionId: /subscriptions/11111111-1111-1111-1111-111111111111/providers/Microsoft.Authorization/roleDefinitions/ba92f5b4-2d11-453d-a403-e96b0029c9fe
    scope: /subscriptions/11111111-1111-1111-1111-111111111111/resourceGroups/group/providers/StorageAccount/tunedockml
- authorization:RoleAssignment data_scientist-22222222-2222-2222-2222-222222222222, 2022-04-01:
    principalId: 22222222-2222-2222-2222-222222222222
    roleDefinitionId: /subscriptions/11111111-1111-1111-1111-111111111111/providers/Microsoft.Authorization/roleDefinitions/f6c7c914-8db3-469d-8ca1-694a8f32e121
    scope: /subscriptions/11111111-1111-1111-1111-111111111111/resourceGroups/group/providers/Microsoft.MachineLearningServices/workspaces/tunedock
- authorization:RoleDefinition caller, 2022-05-01-preview:
    assignableScopes:
    - /subscriptions/11111111-1111-1111-1111-111111111111/resourceGroups/group
    permissions:
    - actions:
      - Microsoft.MachineLearningServices/workspaces/onlineEndpoints/score/action
    roleName: tunedock-azureml caller 26ccd54b
    scope: /subscriptions/11111111-1111-1111-1111-111111111111/resourceGroups/group
- keyvault:Vault tunedock, 2024-11-01:
    properties:
      enableRbacAuthorization: true
      sku:
        family: A
        name: standard
      tenantId: 44444444-4444-4444-4444-444444444444
    resourceGroupName: tunedock-azureml
    tags:
      tunedock-stack: azureml
- machinelearningservices:Workspace tunedock, 2025-12-01:
    applicationInsights: /subscriptions/11111111-1111-1111-1111-111111111111/resourceGroups/group/providers/Component/insights
    identity:
      type: SystemAssigned
    keyVault: /subscriptions/11111111-1111-1111-1111-111111111111/resourceGroups/group/providers/Vault/tunedock
    publicNetworkAccess: Enabled
    resourceGroupName: tunedock-azureml
    sku:
      name: Basic
    storageAccount: /subscriptions/11111111-1111-1111-1111-111111111111/resourceGroups/group/providers/StorageAccount/tunedockml
    tags:
      tunedock-stack: azureml
- operationalinsights:Workspace logs, 2023-09-01:
    resourceGroupName: tunedock-azureml
    retentionInDays: 30
    sku:
      name: PerGB2018
    tags:
      tunedock-stack: azureml
- storage:StorageAccount tunedockml, 2024-01-01:
    allowBlobPublicAccess: false
    enableHttpsTrafficOnly: true
    kind: StorageV2
    minimumTlsVersion: TLS1_2
    networkRuleSet:
      bypass: AzureServices
      defaultAction: Allow
      ipRules: []
    resourceGroupName: tunedock-azureml
    sku:
      name: Standard_LRS
    tags:
      tunedock-stack: azureml
