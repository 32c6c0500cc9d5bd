# Keeps all but the operator and Pinot's own pods from the sidecars' port. Once a NetworkPolicy
# selects a pod, all that it does not allow is refused, so name every port that your brokers' clients
# use. If your brokers have a NetworkPolicy already, add only the last rule to it.
#
# It names no range of ports, because some network plugins allow only the first port of one.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: response-store-sidecar
spec:
  podSelector:
    matchLabels: {app: pinot, component: broker}
  policyTypes: [Ingress]
  ingress:
    # Queries, and the metrics of Pinot's JMX exporter. Add your ports for TLS or gRPC here.
    - ports:
        - {port: 8099, protocol: TCP}
        - {port: 8008, protocol: TCP}
    # Servers send the results of multi-stage queries to a port that the broker may choose itself.
    - from:
        - podSelector:
            matchLabels: {app: pinot}
    # The operator reaches the sidecar.
    - ports:
        - {port: 8199, protocol: TCP}
      from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: response-store}
          podSelector:
            matchLabels: {app.kubernetes.io/name: response-store-operator}
