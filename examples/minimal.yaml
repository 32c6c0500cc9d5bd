# Deletes what has expired, every five minutes. It has no guard, so it never takes a live cursor,
# and does not keep a disk from filling.
apiVersion: responsestore.dev/v1alpha1
kind: ResponseStorePolicy
metadata:
  name: pinot
spec:
  brokers:
    service: {name: pinot-broker}
