# Keeps each broker within 20Gi by deleting its oldest responses, expired or not.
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
