# The rights that `kubectl response-store inspect`, `why` and `free` need in one namespace. Bind them with:
#
#   kubectl create rolebinding response-store-free --role response-store-free --group on-call
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: response-store-free
rules:
  - apiGroups: [responsestore.dev]
    resources: [responsestorepolicies]
    verbs: [get, list]
  - apiGroups: [responsestore.dev]
    resources: [cleanupruns]
    verbs: [get, list, create, delete]

  # The rest lets `inspect` and `why` ask the brokers. `free` needs none of it.
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list]
  - apiGroups: [""]
    resources: [services, persistentvolumeclaims]
    verbs: [get]
  # This opens every port of every pod in the namespace. To narrow it, list the brokers in resourceNames.
  - apiGroups: [""]
    resources: [pods/portforward]
    verbs: [get, create]
  # The sidecar's token. If the policy has a `connection`, add the Secrets that it names.
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [response-store-sidecar]
    verbs: [get]
