# Brokers that mount one claim. The capacity is that claim's, and counts for all of them together.
# The sidecar finds what departed brokers have left there: `kubectl response-store setup` adds it.
apiVersion: responsestore.dev/v1alpha1
kind: ResponseStorePolicy
metadata:
  name: pinot
spec:
  brokers:
    service: {name: pinot-broker}
  sharedStore: true
  sidecar:
    tokenSecret: response-store-sidecar
  guard:
    capacity: auto
    path: /cursors/data
