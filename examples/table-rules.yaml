# The guard, and besides: results of queries on `clicks` go after five minutes. Age limits act
# only in runs, hence the short interval.
apiVersion: responsestore.dev/v1alpha1
kind: ResponseStorePolicy
metadata:
  name: pinot
spec:
  brokers:
    pods:
      selector:
        matchLabels: {app: pinot, component: broker}
  guard:
    capacity: 10Gi
  interval: 1m
  retention:
    tables:
      - {name: clicks, maxAge: 5m}
