# Reports what the guard would delete, and deletes nothing.
apiVersion: responsestore.dev/v1alpha1
kind: ResponseStorePolicy
metadata:
  name: pinot
spec:
  brokers:
    service: {name: pinot-broker}
  guard:
    capacity: 10Gi
  dryRun: true
