# Keeps the results of queries on `clicks` for five minutes, and all others until they expire.
apiVersion: responsestore.dev/v1alpha1
kind: ResponseStorePolicy
metadata:
  name: pinot
spec:
  brokers:
    pods:
      selector:
        matchLabels: {app: pinot, component: broker}
  interval: 1m
  retention:
    tables:
      - {name: clicks, maxAge: 5m}
