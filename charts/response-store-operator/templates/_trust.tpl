{{/* The sources that policies may use. Tenants get only those that stay in their namespace. */}}
{{- define "response-store-operator.brokerSources" -}}
{{- $default := .Values.rbac.aggregateToEdit | ternary "service,pods" "service,pods,controllers,urls" }}
{{- join "," .Values.brokerSources | default $default }}
{{- end }}

{{/* The Secrets that the operator may get: those of the value, and those that its policies name. */}}
{{- define "response-store-operator.secretNames" -}}
{{- $names := .Values.rbac.secretNames | default list }}
{{- range $policy := .Values.policies }}
{{- $spec := ($policy | default dict).spec | default dict }}
{{- $connection := $spec.connection | default dict }}
{{- $names = concat $names (list $connection.credentialsSecret $connection.controllerCredentialsSecret $connection.tlsSecret ($spec.sidecar | default dict).tokenSecret) }}
{{- end }}
{{- $names | compact | uniq | toJson }}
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
{{- $names := include "response-store-operator.secretNames" . | fromJsonArray }}
{{- if and .Values.rbac.readSecrets $names }}
- apiGroups: [""]
  resources: [secrets]
  verbs: [get]
  {{- if not (has "*" $names) }}
  resourceNames: {{ toJson $names }}
  {{- end }}
{{- end }}
{{- end }}
