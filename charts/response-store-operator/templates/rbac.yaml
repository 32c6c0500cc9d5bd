{{- if .Values.rbac.create }}
{{- $fullname := include "response-store-operator.fullname" . }}
{{- $labels := include "response-store-operator.labels" (list . dict) }}
{{- $rules := include "response-store-operator.rules" . | fromYamlArray }}

{{- /* `create` cannot be limited to a name. */}}
{{- $leaseRules := list
  (dict "apiGroups" (list "coordination.k8s.io") "resources" (list "leases") "verbs" (list "create"))
  (dict "apiGroups" (list "coordination.k8s.io") "resources" (list "leases") "verbs" (list "get" "list" "watch" "update") "resourceNames" (list $fullname)) }}

{{- $grants := list (dict "kind" "Role" "name" (printf "%s-lease" $fullname) "namespace" .Release.Namespace "rules" $leaseRules) }}
{{- range .Values.watchNamespaces }}
{{- $grants = append $grants (dict "kind" "Role" "name" $fullname "namespace" . "rules" $rules) }}
{{- else }}
{{- $grants = append $grants (dict "kind" "ClusterRole" "name" $fullname "rules" $rules) }}
{{- end }}

{{- range $grants }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ .kind }}
metadata:
  name: {{ .name | quote }}
  {{- with .namespace }}
  namespace: {{ . | quote }}
  {{- end }}
  labels:
    {{- $labels | nindent 4 }}
rules:
  {{- toYaml .rules | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ .kind }}Binding
metadata:
  name: {{ .name | quote }}
  {{- with .namespace }}
  namespace: {{ . | quote }}
  {{- end }}
  labels:
    {{- $labels | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ .kind }}
  name: {{ .name | quote }}
subjects:
  - kind: ServiceAccount
    name: {{ include "response-store-operator.serviceAccountName" $ | quote }}
    namespace: {{ $.Release.Namespace | quote }}
{{- end }}
{{- end }}
