{{- define "response-store-operator.name" -}}
{{ .Values.nameOverride | default .Chart.Name | trunc 63 | trimSuffix "-" }}
{{- end }}

{{- define "response-store-operator.fullname" -}}
{{- $name := include "response-store-operator.name" . }}
{{- $joined := contains $name .Release.Name | ternary .Release.Name (printf "%s-%s" .Release.Name $name) }}
{{- /* A parent chart's alias, which takes the place of the chart's name, may have capitals and "_". */}}
{{- $cut := .Values.fullnameOverride | default $joined | lower | replace "_" "-" | trunc 63 }}
{{- regexReplaceAll "^-+|-+$" $cut "" }}
{{- end }}

{{/*
Unlike a release's name, a Service's has no dots and starts with a letter. The hash keeps the
releases pinot.prod and pinot-prod apart.
*/}}
{{- define "response-store-operator.serviceName" -}}
{{- $fullname := include "response-store-operator.fullname" . }}
{{- if regexMatch "^[a-z][^.]*$" $fullname }}
{{- $fullname }}
{{- else }}
{{- printf "metrics-%s-%s" ($fullname | replace "." "-" | trunc 46) (sha256sum $fullname | trunc 8) }}
{{- end }}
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
