# A value that is misspelt, or of the wrong type, fails the install.

image:
  # scripts/release writes here the image that it has published with the chart.
  # A parent chart's global.imageRegistry replaces its registry.
  repository: response-store-operator
  # Default: the chart's appVersion. Quote one that YAML would change, such as 1.0 or 0123.
  tag: ""
  # As sha256:<hex>. It takes the place of the tag.
  digest: ""
  # Always, IfNotPresent or Never.
  pullPolicy: IfNotPresent

# Secrets to pull the image with, as [{name: registry-login}], after global.imagePullSecrets.
imagePullSecrets: []

# One replica leads and cleans. The others stand by to take over.
replicaCount: 2

# Namespaces whose policies this release serves, with a Role in each; they must exist.
# If this is empty, the release serves every namespace, with a ClusterRole.
watchNamespaces: []

# ResponseStorePolicies to install with the operator, by name:
#
#   pinot:
#     namespace: pinot    # default: the release's. For one in each of several: namespaces: [a, b]
#     labels: {}          # and annotations
#     spec:
#       brokers:
#         service: {name: pinot-broker}
#       guard: {}
policies: {}

crds:
  # Install and upgrade the CRDs. Only one release in a cluster can: turn it off in the others.
  enabled: true
  # Leave the CRDs on uninstall. Deleting them deletes every policy and run in the cluster.
  keep: true

# How policies may find brokers: any of service, pods, controllers, urls.
# If this is empty, all four are allowed, or only service and pods when rbac.aggregateToEdit is on.
brokerSources: []

# Where `urls` and `controllers` may point: names, "*." suffixes and CIDRs.
# If this is empty, they may point anywhere.
allowedHosts: []

rbac:
  # Create the operator's roles and bindings.
  create: true
  # Let the operator get the Secrets that policies name. If false, such a policy fails and says so.
  readSecrets: true
  # The Secrets that it may get, besides those that `policies` above name. ["*"] allows any name.
  secretNames: [pinot-login, pinot-tls, response-store-sidecar]
  # Let whoever has `view`, `edit` or `admin` in a namespace read its policies and runs.
  # This takes a ClusterRole, so `auto` does it only when watchNamespaces is empty.
  aggregateToView: auto
  # Let whoever has `edit` or `admin` in a namespace write its policies and runs.
  # Unless brokerSources is set, this stops every policy that uses `controllers` or `urls`.
  aggregateToEdit: false

serviceAccount:
  # Create the operator's service account.
  create: true
  # Default: the release's full name. Required when `create` is false.
  name: ""
  # Annotations of the service account.
  annotations: {}

# The Lease has the release's full name. The operator refuses timings
# unless leaseDuration > renewDeadline > 1.2 x retryPeriod.
leaderElection:
  # How long standbys wait for a silent leader: the time to take over from a lost node.
  leaseDuration: 15s
  # How long a leader that cannot renew goes on deleting.
  renewDeadline: 10s
  # How often the leader renews.
  retryPeriod: 2s

# error, warn, info, debug or trace.
logLevel: info
# text or json.
logFormat: text
# The log has a line for each unexpired response that is deleted. `all` adds the expired ones.
logDeletes: ""
# The cluster's DNS domain, for the names of broker pods.
clusterDomain: cluster.local

# Where /healthz, /readyz and /metrics are served.
listen:
  # Use "[::]" in an IPv6 cluster.
  address: 0.0.0.0
  # The container's only port.
  port: 8080

# More arguments for `response-store-operator run`.
extraArgs: []
# More environment variables, as in a container.
extraEnv: []
# More volumes, as in a pod.
extraVolumes: []
# Where to mount them, as in a container.
extraVolumeMounts: []

# The container's resources. There is no CPU limit, since throttling delays Lease renewals.
# The request is far above idle use, so that a guard keeps up with a burst on a busy node.
resources:
  requests:
    cpu: 100m
    memory: 32Mi
  limits:
    memory: 256Mi

# The pod's security context. With the next value it meets Pod Security `restricted`.
# The user is the image's, 65532. It is not repeated here, so that OpenShift can assign its own.
podSecurityContext:
  runAsNonRoot: true
  seccompProfile:
    type: RuntimeDefault

# The container's security context.
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]

# Timings of the probe on /healthz, which depends on neither the Lease nor the API server.
livenessProbe:
  periodSeconds: 10
  timeoutSeconds: 5
  failureThreshold: 6

# Timings of the probe on /readyz, which passes once the CRDs and the RBAC have been checked.
readinessProbe:
  periodSeconds: 5
  timeoutSeconds: 5
  failureThreshold: 3

# The Deployment's strategy. A new pod is ready to take over before an old one stops.
strategy:
  type: RollingUpdate
  rollingUpdate:
    maxSurge: 1
    maxUnavailable: 0

# Old ReplicaSets to keep.
revisionHistoryLimit: 3
# Time for a stopping leader to record its runs, release the Lease and wait for a successor.
terminationGracePeriodSeconds: 30

podDisruptionBudget:
  # Keep a replica through node drains. Not created for a single replica.
  enabled: true
  # A number or a percentage.
  maxUnavailable: 1

# How replicas are spread. An entry without a labelSelector gets this release's.
topologySpreadConstraints:
  - topologyKey: kubernetes.io/hostname
    maxSkew: 1
    whenUnsatisfiable: ScheduleAnyway
  - topologyKey: topology.kubernetes.io/zone
    maxSkew: 1
    whenUnsatisfiable: ScheduleAnyway

# Labels that a node must have.
nodeSelector:
  kubernetes.io/os: linux
# The pods' affinity.
affinity: {}
# The pods' tolerations.
tolerations: []
# The pods' priority class. A high one keeps the operator running on a node under disk pressure.
priorityClassName: ""
# The pods' DNS settings.
dnsConfig: {}

# Replaces the chart's name in names and labels.
nameOverride: ""
# Replaces the release's full name, which also names the Lease: do not change it in an upgrade.
fullnameOverride: ""
# Labels of every object.
commonLabels: {}
# Annotations of the Deployment.
deploymentAnnotations: {}
# Labels of the pods.
podLabels: {}
# Annotations of the pods.
podAnnotations: {}

networkPolicy:
  # Allow the pods only the traffic below.
  enabled: false
  # Who may reach the metrics port, as NetworkPolicy peers. If this is empty, anyone may.
  metricsFrom: []
  # Egress rules for DNS. OpenShift's DNS pods listen on 5353.
  dns:
    - ports:
        - {port: 53, protocol: UDP}
        - {port: 53, protocol: TCP}
        - {port: 5353, protocol: UDP}
        - {port: 5353, protocol: TCP}
  # Egress rules for the API server. Add `to` with its addresses to narrow them.
  apiServer:
    - ports:
        - {port: 443, protocol: TCP}
        - {port: 6443, protocol: TCP}
  # Egress rules for brokers, their sidecars and controllers, on their default ports.
  pinot:
    - ports:
        - {port: 8099, protocol: TCP}
        - {port: 8199, protocol: TCP}
        - {port: 9000, protocol: TCP}

metrics:
  # Anyone who can reach the pod can read /metrics. So a policy that has credentials exports no
  # table's name, unless this is true.
  tableNames: false

  service:
    # Create a headless Service for /metrics. The ServiceMonitor needs it.
    enabled: true
    # Annotations of the Service.
    annotations: {}

  serviceMonitor:
    # Create a ServiceMonitor. Needs the Prometheus Operator's CRDs.
    enabled: false
    # Labels by which your Prometheus selects it.
    labels: {}
    # Time between scrapes.
    interval: 30s
    # Time allowed for one scrape.
    scrapeTimeout: 10s
    # Relabelings of the targets.
    relabelings: []
    # Relabelings of the samples.
    metricRelabelings: []

  prometheusRule:
    # Create a PrometheusRule with the alerts below. Needs the Prometheus Operator's CRDs.
    enabled: false
    # Labels by which your Prometheus selects it.
    labels: {}
    # Labels of every alert, for routing.
    alertLabels: {}
    # Matchers for this release's series. Default: the namespace and job that the ServiceMonitor gives.
    selector: ""
    # Where your team reads docs/operations.md. Each alert links to its own row there.
    runbookUrl: docs/operations.md
    # For each alert: whether it exists, how long its cause must last, and its severity label.
    alerts:
      # A broker's store is over 90 % of its guard's capacity.
      ResponseStoreNearCapacity: {enabled: true, for: 1m, severity: critical}
      # A policy's Guarded condition is False.
      ResponseStoreNotGuarded: {enabled: true, for: 5m, severity: warning}
      # Cursors are evicted within five minutes of a page or, where no reads are seen, within minAge.
      ResponseStoreEvictingYoungCursors: {enabled: true, for: 1m, severity: warning}
      # A broker was over its budget for most of the last hour.
      ResponseStoreMostlyOverBudget: {enabled: true, for: 30m, severity: warning}
      # A store keeps reaching new highs, and nothing limits it.
      ResponseStoreKeepsGrowing: {enabled: true, for: 3h, severity: warning}
      # No replica leads, or none is scraped.
      ResponseStoreNoLeader: {enabled: true, for: 5m, severity: critical}
      # One of watchNamespaces, or the Role in it, is gone.
      ResponseStoreNamespaceNotWatched: {enabled: true, for: 15m, severity: warning}
      # A policy is failing, and has had no success for an hour.
      ResponseStoreNoRecentSuccess: {enabled: true, for: 15m, severity: warning}
      # A policy's next run is past its time. Keep `for` above your longest runTimeout.
      ResponseStoreRunOverdue: {enabled: true, for: 90m, severity: warning}
      # A broker cannot be listed, so nothing on it is deleted.
      ResponseStoreBrokerNotListed: {enabled: true, for: 1h, severity: warning}
      # A broker is listed through Pinot, though its policy has a sidecar and its store is not empty.
      ResponseStoreSidecarNotUsed: {enabled: true, for: 15m, severity: warning}
      # Runs leave a broker over its budget.
      ResponseStoreOverBudget: {enabled: true, for: 30m, severity: warning}
      # Three or more runs in a row were interrupted.
      ResponseStoreRunsInterrupted: {enabled: true, for: 5m, severity: warning}

  dashboard:
    # Create a ConfigMap with a Grafana dashboard.
    enabled: false
    # Where Grafana's sidecar looks for it. Default: the release's namespace.
    namespace: ""
    # Labels by which the sidecar finds it.
    labels:
      grafana_dashboard: "1"
    # Annotations of the ConfigMap, such as the sidecar's folder.
    annotations: {}
