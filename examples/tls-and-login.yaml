# Brokers with HTTPS and a password. Create the Secrets first, in the policy's namespace:
#
#   kubectl create secret generic pinot-login --from-literal=username=cleaner --from-file=password=./password
#   kubectl create secret generic pinot-tls --from-file=ca.crt=./ca.pem
#   kubectl label secret pinot-login pinot-tls responsestore.dev/credentials=true
apiVersion: responsestore.dev/v1alpha1
kind: ResponseStorePolicy
metadata:
  name: pinot
spec:
  brokers:
    service: {name: pinot-broker, scheme: https}
  guard:
    capacity: 10Gi
  connection:
    credentialsSecret: pinot-login
    tlsSecret: pinot-tls
    # Only if the certificate does not name each pod.
    serverName: pinot-broker.pinot.svc
