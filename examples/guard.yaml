# Guards the brokers as they are, with no sidecar. The capacity comes from each pod's volume or
# limits. If the pods set none, write one, as in `guard: {capacity: 10Gi}`.
apiVersion: responsestore.dev/v1alpha1
kind: ResponseStorePolicy
metadata:
  name: pinot
spec:
  brokers:
    service: {name: pinot-broker}
  guard: {}
