# Brokers outside Kubernetes, one URL each. `sweep -f` runs this file with no cluster.
apiVersion: responsestore.dev/v1alpha1
kind: ResponseStorePolicy
metadata:
  name: pinot
spec:
  brokers:
    urls:
      - http://localhost:8099
  retention:
    maxAge: 30m
