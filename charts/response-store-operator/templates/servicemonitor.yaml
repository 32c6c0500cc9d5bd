{{- with .Values.metrics.serviceMonitor }}
{{- if .enabled }}
{{- if not $.Values.metrics.service.enabled }}
{{- fail "metrics.serviceMonitor finds the pods through a Service: set metrics.service.enabled to true" }}
{{- end }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "response-store-operator.metadata" (list $ .labels) | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "response-store-operator.selectorLabels" $ | nindent 6 }}
  endpoints:
    - port: metrics
      path: /metrics
      {{- pick . "interval" "scrapeTimeout" "relabelings" "metricRelabelings" | toYaml | nindent 6 }}
{{- end }}
{{- end }}
