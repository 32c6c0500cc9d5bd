{{/* The sources that policies may use. Tenants get only those that stay in their namespace. */}}
{{- define "response-store-operator.brokerSources" -}}
{{- $default := .Values.rbac.aggregateToEdit | ternary "service,pods" "service,pods,controllers,urls" }}
{{- join "," .Values.brokerSources | default $default }}
{{- end }}

{{/* What the operator may do in a namespace that it watches. docs/security.md explains each rule. */}}
{{- define "response-store-operator.rules" -}}
- apiGroups: [responsestore.dev]
  resources: [responsestorepolicies]
  verbs: [get, list, watch]
- apiGroups: [responsestore.dev]
  resources: [responsestorepolicies/status]
  verbs: [update, patch]
- apiGroups: [responsestore.dev]
  resources: [cleanupruns]
  verbs: [get, list, watch, create, patch, delete]
- apiGroups: [responsestore.dev]
  resources: [cleanupruns/status]
  verbs: [update]
- apiGroups: [""]
  resources: [pods]
  verbs: [list]
- apiGroups: [""]
  resources: [services]
  verbs: [get]
- apiGroups: [""]
  resources: [persistentvolumeclaims]
  verbs: [get]
- apiGroups: [events.k8s.io]
  resources: [events]
  verbs: [create]
{{- if .Values.rbac.readSecrets }}
- apiGroups: [""]
  resources: [secrets]
  verbs: [get]
  {{- with .Values.rbac.secretNames }}
  resourceNames: {{ toJson . }}
  {{- end }}
{{- end }}
{{- end }}
