# Reports what a budget would delete, and deletes nothing.
apiVersion: responsestore.dev/v1alpha1
kind: ResponseStorePolicy
metadata:
  name: pinot
spec:
  brokers:
    service: {name: pinot-broker}
  retention:
    maxSizePerBroker: 20Gi
  dryRun: true
