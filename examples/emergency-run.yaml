# Brings one broker down to 5Gi, once, without touching the policy.
apiVersion: responsestore.dev/v1alpha1
kind: CleanupRun
metadata:
  name: pinot-broker-2-is-full
spec:
  policy: pinot
  brokers: [pinot-broker-2]
  retention:
    maxSizePerBroker: 5Gi
