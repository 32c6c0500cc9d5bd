# Deletes what has expired, every five minutes, on each pod behind a Service.
apiVersion: responsestore.dev/v1alpha1
kind: ResponseStorePolicy
metadata:
  name: pinot
spec:
  brokers:
    service: {name: pinot-broker}
