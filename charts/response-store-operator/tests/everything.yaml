# Turns on every optional object, so that linting and the API server see them all.
image:
  repository: registry.example/response-store-operator
  digest: sha256:0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef
imagePullSecrets: [{name: registry-login}]
allowedHosts: ["*.svc.cluster.local", 10.0.0.0/8]
rbac: {secretNames: [pinot-login], aggregateToView: true, aggregateToEdit: true}
serviceAccount: {annotations: {example.com/owner: data}}
logDeletes: all
extraArgs: [--no-secrets]
extraEnv: [{name: SSL_CERT_DIR, value: /roots}]
extraVolumes: [{name: roots, configMap: {name: roots}}]
extraVolumeMounts: [{name: roots, mountPath: /roots, readOnly: true}]
strategy: {type: Recreate}
affinity:
  nodeAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      nodeSelectorTerms: [{matchExpressions: [{key: pool, operator: Exists}]}]
tolerations: [{key: dedicated, operator: Exists}]
priorityClassName: system-cluster-critical
dnsConfig: {options: [{name: ndots, value: "2"}]}
commonLabels: {team: data}
deploymentAnnotations: {example.com/owner: data}
podLabels: {tier: ops}
podAnnotations: {example.com/owner: data}
networkPolicy:
  enabled: true
  metricsFrom: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: monitoring}}}]
metrics:
  service: {annotations: {example.com/owner: data}}
  serviceMonitor: {enabled: true, labels: {release: prometheus}}
  prometheusRule: {enabled: true, labels: {release: prometheus}}
  dashboard: {enabled: true, annotations: {grafana_folder: Pinot}}
policies:
  pinot:
    labels: {tier: ops}
    spec:
      brokers: {service: {name: pinot-broker}}
      retention: {maxResponsesPerBroker: 5000000}
      guard: {capacity: 10Gi, highPercent: 85}
      sharedStore: true
