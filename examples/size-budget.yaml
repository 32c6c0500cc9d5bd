# Keeps each broker near 20Gi by deleting its oldest responses. Unlike a guard it never takes one
# younger than minAge, so a burst can still fill the disk.
apiVersion: responsestore.dev/v1alpha1
kind: ResponseStorePolicy
metadata:
  name: pinot
spec:
  brokers:
    service: {name: pinot-broker}
  interval: 1m
  retention:
    maxSizePerBroker: 20Gi
    # Longer than your clients need to page through a result.
    minAge: 5m
