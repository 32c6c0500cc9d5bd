# When a store is full, `exports` loses its responses first and `finance` last.
apiVersion: responsestore.dev/v1alpha1
kind: ResponseStorePolicy
metadata:
  name: pinot
spec:
  brokers:
    service: {name: pinot-broker}
  guard:
    capacity: 10Gi
    tables:
      # A table without an entry has the weight 100.
      - {name: finance, weight: 1000}
      # A join can be deleted through any of its tables, so those that finance joins need it too.
      - {name: currencies, weight: 1000}
      - {name: exports, weight: 10}
