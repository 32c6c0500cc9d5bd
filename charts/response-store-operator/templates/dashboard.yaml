{{- with .Values.metrics.dashboard }}
{{- if .enabled }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "response-store-operator.fullname" $ }}-dashboard
  namespace: {{ .namespace | default $.Release.Namespace | quote }}
  labels:
    {{- include "response-store-operator.labels" (list $ .labels) | nindent 4 }}
  {{- with .annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
data:
  response-store-operator.json: |
    {{- $.Files.Get "files/dashboard.json" | trim | nindent 4 }}
{{- end }}
{{- end }}
