# Keeps each broker's store under 10Gi, at the cost of the tables that fill it.
apiVersion: responsestore.dev/v1alpha1
kind: ResponseStorePolicy
metadata:
  name: pinot
spec:
  brokers:
    service: {name: pinot-broker}
  guard:
    capacity: 10Gi
