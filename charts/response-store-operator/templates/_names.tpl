{{- define "response-store-operator.name" -}}
{{ .Values.nameOverride | default .Chart.Name | trunc 63 | trimSuffix "-" }}
{{- end }}

{{- define "response-store-operator.fullname" -}}
{{- $name := include "response-store-operator.name" . }}
{{- $joined := contains $name .Release.Name | ternary .Release.Name (printf "%s-%s" .Release.Name $name) }}
{{- .Values.fullnameOverride | default $joined | trunc 63 | trimSuffix "-" }}
{{- end }}

{{- define "response-store-operator.serviceAccountName" -}}
{{- if .Values.serviceAccount.create }}
{{- .Values.serviceAccount.name | default (include "response-store-operator.fullname" .) }}
{{- else }}
{{- required "serviceAccount.create is false: set serviceAccount.name to the account to run as" .Values.serviceAccount.name }}
{{- end }}
{{- end }}

{{- define "response-store-operator.selectorLabels" -}}
app.kubernetes.io/name: {{ include "response-store-operator.name" . | quote }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* An object's labels, from (list $ extraLabels). Nothing overrides the selector's. */}}
{{- define "response-store-operator.labels" -}}
{{- $root := first . }}
{{- $standard := dict
  "app.kubernetes.io/version" $root.Chart.AppVersion
  "app.kubernetes.io/managed-by" $root.Release.Service
  "helm.sh/chart" (printf "%s-%s" $root.Chart.Name $root.Chart.Version | replace "+" "_" | trunc 63 | trimSuffix "-") }}
{{- $selector := include "response-store-operator.selectorLabels" $root | fromYaml }}
{{- merge $selector (last . | default dict) ($root.Values.commonLabels | default dict) $standard | toYaml }}
{{- end }}

{{/* Name, namespace and labels of an object named after the release, from (list $ extraLabels). */}}
{{- define "response-store-operator.metadata" -}}
name: {{ include "response-store-operator.fullname" (first .) | quote }}
namespace: {{ (first .).Release.Namespace | quote }}
labels:
  {{- include "response-store-operator.labels" . | nindent 2 }}
{{- end }}
