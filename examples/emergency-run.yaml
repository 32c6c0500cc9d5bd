# Brings one broker down to 5Gi at once, from its largest tables, without touching the policy.
apiVersion: responsestore.dev/v1alpha1
kind: CleanupRun
metadata:
  name: pinot-broker-2-is-full
spec:
  policy: pinot
  brokers: [pinot-broker-2]
  freeTo: 5Gi
