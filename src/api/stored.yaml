# Objects as the releases store them, with every field set. Add to this file; never change it.
kind: ResponseStorePolicy
apiVersion: responsestore.dev/v1alpha1
metadata: {name: pinot, namespace: pinot, generation: 2}
spec:
  brokers:
    service: {name: pinot-broker, port: broker, scheme: http}
    pods:
      selector:
        matchLabels: {component: broker}
        matchExpressions: [{key: tier, operator: In, values: [a]}]
      port: 8099
      scheme: https
    controllers: {urls: ["http://pinot-controller:9000"], tenant: DefaultTenant, brokerScheme: http}
    urls: ["http://broker-0.example:8099"]
  connection: {credentialsSecret: a, controllerCredentialsSecret: b, tlsSecret: c, serverName: broker.pinot.svc}
  interval: 5m
  schedule: "0 3 * * *"
  timeZone: Europe/Berlin
  retention: {maxAge: 30m, tables: [{name: clicks, maxAge: 5m}], maxSizePerBroker: 20Gi, maxResponsesPerBroker: 50000, minAge: 1m}
  limits: {concurrency: 4, brokersAtOnce: 32, deletesPerSecond: 200, requestTimeout: 10s, listTimeout: 5m, retryFor: 2m, runTimeout: 1h}
  dryRun: false
  suspend: false
  history: {succeeded: 3, failed: 5}
status:
  observedGeneration: 2
  activeRun: pinot-8-1a2b3
  lastRun:
    {name: pinot-7-1a2b3, phase: Succeeded, reason: Succeeded, time: "2026-06-01T12:00:01Z", dryRun: false,
     listed: 9, deleted: 1, alreadyGone: 2, failed: 0, skipped: 3, wouldDelete: 0, bytesFreed: 4, wouldFreeBytes: 0}
  lastSuccessTime: "2026-06-01T12:00:01Z"
  nextRunTime: "2026-06-01T12:05:00Z"
  consecutiveFailures: 0
  brokers: 3
  totals: {deleted: 7, bytesFreed: 2048, freed: 2.0Ki}
  scheduling: {sequence: 7, regularRunTime: "2026-06-01T12:05:00Z", trial: false, interruptions: 0}
  conditions:
    - {type: Ready, status: "True", reason: Succeeded, message: done, observedGeneration: 2, lastTransitionTime: "2026-06-01T12:00:01Z"}
---
kind: CleanupRun
apiVersion: responsestore.dev/v1alpha1
metadata: {name: now, namespace: pinot}
spec: {policy: pinot, dryRun: false, brokers: [pinot-broker-2], retention: {maxSizePerBroker: 5368709120}}
status:
  phase: PartiallyFailed
  reason: DeletesFailed
  message: 1 response could not be deleted
  runner: {identity: operator-0_0a1b2c, lease: ops/response-store-operator, term: 4}
  policyGeneration: 2
  dryRun: false
  startTime: "2026-06-01T12:00:00Z"
  completionTime: "2026-06-01T12:00:01Z"
  listed: 9
  deleted: 1
  alreadyGone: 2
  failed: 1
  skipped: 3
  wouldDelete: 0
  bytesFreed: 4
  wouldFreeBytes: 0
  rules: &rules {expired: {responses: 1, bytes: 4}, tooOld: {responses: 0, bytes: 0}, overBudget: {responses: 0, bytes: 0}}
  brokerCount: 1
  brokers:
    - {name: pinot-broker-2, listed: 9, deleted: 1, alreadyGone: 2, failed: 1, skipped: 3, wouldDelete: 0, bytesFreed: 4,
       wouldFreeBytes: 0, rules: *rules, remainingResponses: 3, remainingBytes: 12, error: HTTP 500}
  largestTables: [{name: clicks, responses: 6, bytes: 24}]
  budget: {within: "True", reason: WithinBudget, message: every broker is within budget}
  notes: [no response matched the table rule for views]
  conditions:
    - {type: Failed, status: "True", reason: DeletesFailed, message: failed, lastTransitionTime: "2026-06-01T12:00:01Z"}
---
kind: ResponseStorePolicy
apiVersion: responsestore.dev/v1alpha1
metadata: {name: guarded, namespace: pinot}
spec:
  brokers: {service: {name: pinot-broker}}
  guard: {capacity: auto, path: /data, highPercent: 80, lowPercent: 60, maxWriteRate: 100Mi}
  sharedStore: true
  history: {evicting: 10}
status: {observedGeneration: 1}
---
kind: CleanupRun
apiVersion: responsestore.dev/v1alpha1
metadata: {name: free, namespace: pinot}
spec: {policy: guarded, freeTo: 5Gi}
status:
  phase: PartiallyFailed
  reason: TargetMissed
  reclaimed: 1
  rules: {pressure: {responses: 2, bytes: 8}}
  brokers: [{name: pinot-broker-2, diskBytes: 36864, remainingDiskBytes: 12288, capacityBytes: 10737418240}]
  evicted: [{name: clicks, responses: 2, bytes: 8, youngestAge: 1m30s}]
---
kind: ResponseStorePolicy
apiVersion: responsestore.dev/v1alpha1
metadata: {name: secure, namespace: pinot}
spec:
  brokers:
    controllers: {urls: ["https://pinot-controller:9443"], brokerScheme: https, brokerPort: 8443}
status: {observedGeneration: 1}
---
kind: ResponseStorePolicy
apiVersion: responsestore.dev/v1alpha1
metadata: {name: retrying, namespace: pinot}
spec: {brokers: {service: {name: pinot-broker}}, schedule: "@daily", guard: {capacity: auto}}
status:
  activeGuardRun: retrying-guard-1a2b3
  fullest: {broker: pinot-broker-2, used: 7.1Gi, limit: 10.0Gi}
  scheduling:
    retryBrokers: [pinot-broker-1]
    readyByRuns: {type: Ready, status: "True", reason: Succeeded, lastTransitionTime: "2026-06-01T12:00:01Z"}
---
kind: ResponseStorePolicy
apiVersion: responsestore.dev/v1alpha1
metadata: {name: weighted, namespace: pinot}
spec:
  brokers: {service: {name: pinot-broker}}
  guard: {capacity: 10Gi, path: "s3://cursors/data", tables: [{name: finance, weight: 1000}]}
  sidecar: {tokenSecret: response-store-sidecar, port: 8199, scheme: https}
status: {message: the guard is evicting, overlapsWith: [copy]}
---
kind: CleanupRun
apiVersion: responsestore.dev/v1alpha1
metadata: {name: pinot-guard-1a2b3, namespace: pinot}
spec: {policy: pinot}
status:
  phase: Running
  deletions:
    omitted: 31
    responses:
      - {id: "236490978000000006", broker: pinot-broker-2, rule: pressure, time: "2026-06-01T12:00:01Z",
         tables: [clicks, users], bytes: 4202496, age: 1m30s, lastReadTime: "2026-06-01T11:59:58Z"}
      - {id: "1", broker: b, rule: expired, time: "2026-06-01T12:00:01Z", tables: [(none)], bytes: 1, age: 1h}
      - {id: "2", broker: b, rule: tooOld, time: "2026-06-01T12:00:01Z", tables: [a], bytes: 1, age: 1h}
      - {id: "3", broker: b, rule: overBudget, time: "2026-06-01T12:00:01Z", tables: [a], bytes: 1, age: 1h}
---
kind: CleanupRun
apiVersion: responsestore.dev/v1alpha1
metadata: {name: pinot-guard-4c5d6, namespace: pinot}
spec: {policy: pinot}
status:
  phase: Running
  deletions:
    responses:
      - {id: "1", broker: b, rule: pressure, time: "2026-06-01T12:00:01Z", tables: [a], bytes: 1, age: 1h, watched: true}
    compact:
      - {broker: b, rule: pressure, minute: "2026-06-01T12:00:00Z", firstId: "236490978000000006", gaps: 1vA1}
---
kind: ResponseStorePolicy
apiVersion: responsestore.dev/v1alpha1
metadata: {name: surging, namespace: pinot}
spec: {brokers: {service: {name: pinot-broker}}, guard: {}}
status:
  surge: 1.2Gi
  fullest: {broker: pinot-broker-2, used: 7.1Gi, limit: 10.0Gi, highMark: 7.6Gi}
---
kind: ResponseStorePolicy
apiVersion: responsestore.dev/v1alpha1
metadata: {name: remembering, namespace: pinot}
spec: {brokers: {service: {name: pinot-broker}}, guard: {}}
status:
  surge: 60.0Mi
  surgeTime: "2026-06-01T12:00:01Z"
  scheduling:
    surge: {bytes: 62914560, time: "2026-06-01T12:00:01Z", brokers: 0a1b2c3d4e5f6a7b}
