# Lets only the operator reach the sidecars. Once a NetworkPolicy selects a pod, all that it does not
# allow is refused, so the first rule keeps the broker's other ports open. If your brokers have a
# NetworkPolicy already, add only the second rule to it.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: response-store-sidecar
spec:
  podSelector:
    matchLabels: {app: pinot, component: broker}
  policyTypes: [Ingress]
  ingress:
    - ports:
        - {port: 1, endPort: 8198, protocol: TCP}
        - {port: 8200, endPort: 65535, protocol: TCP}
    - ports:
        - {port: 8199, protocol: TCP}
      from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: response-store}
          podSelector:
            matchLabels: {app.kubernetes.io/name: response-store-operator}
