# Brings one broker down to 5Gi at once, from its largest tables, without touching the policy.
# Use `kubectl create -f`, which gives each run a new name.
apiVersion: responsestore.dev/v1alpha1
kind: CleanupRun
metadata:
  generateName: pinot-emergency-
spec:
  policy: pinot
  brokers: [pinot-broker-2]
  freeTo: 5Gi
