# Cleans gently at 03:00 in Berlin. The controllers say where the brokers are.
# It has no guard, since a guard deletes at any hour.
apiVersion: responsestore.dev/v1alpha1
kind: ResponseStorePolicy
metadata:
  name: pinot
spec:
  brokers:
    controllers:
      urls: [http://pinot-controller.pinot.svc:9000]
      tenant: DefaultTenant
  schedule: "0 3 * * *"
  timeZone: Europe/Berlin
  limits:
    concurrency: 2
    deletesPerSecond: 50
