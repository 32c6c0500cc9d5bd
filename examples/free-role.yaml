# The rights that `kubectl response-store free` needs in one namespace. Bind them with:
#
#   kubectl create rolebinding response-store-free --role response-store-free --group on-call
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: response-store-free
rules:
  - apiGroups: [responsestore.dev]
    resources: [responsestorepolicies]
    verbs: [get]
  - apiGroups: [responsestore.dev]
    resources: [cleanupruns]
    verbs: [get, create, delete]
