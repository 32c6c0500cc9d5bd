# Brokers that mount one claim. The capacity is that claim's, and counts for all of them together.
apiVersion: responsestore.dev/v1alpha1
kind: ResponseStorePolicy
metadata:
  name: pinot
spec:
  brokers:
    service: {name: pinot-broker}
  sharedStore: true
  guard:
    capacity: auto
    path: /cursors/data
