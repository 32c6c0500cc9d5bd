# Brokers outside Kubernetes, one URL each. `sweep -f` runs this file with no cluster.
# A guard needs the operator to look between runs, so this limits age instead.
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
