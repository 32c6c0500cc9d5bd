{{- if .Values.metrics.service.enabled }}
apiVersion: v1
kind: Service
metadata:
  name: {{ include "response-store-operator.serviceName" . | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "response-store-operator.labels" (list . dict) | nindent 4 }}
  {{- with .Values.metrics.service.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  # Each replica is scraped by itself: only the leader has the policies' series.
  clusterIP: None
  selector:
    {{- include "response-store-operator.selectorLabels" . | nindent 4 }}
  ports:
    - name: metrics
      port: {{ .Values.listen.port }}
      targetPort: metrics
      protocol: TCP
      appProtocol: http
{{- end }}
