# A guard that reads each store through its sidecar. Add the sidecar with pinot-values.yaml first.
apiVersion: responsestore.dev/v1alpha1
kind: ResponseStorePolicy
metadata:
  name: pinot
spec:
  brokers:
    service: {name: pinot-broker}
  guard:
    capacity: auto
  sidecar:
    tokenSecret: response-store-sidecar
