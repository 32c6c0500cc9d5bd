{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "response-store-operator.metadata" (list . dict) | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "response-store-operator.selectorLabels" . | nindent 6 }}
  policyTypes: [Ingress, Egress]
  {{- with .Values.networkPolicy }}
  ingress:
    - ports:
        - {port: metrics, protocol: TCP}
      {{- with .metricsFrom }}
      from:
        {{- toYaml . | nindent 8 }}
      {{- end }}
  egress:
    {{- concat (.dns | default list) (.apiServer | default list) (.pinot | default list) | toYaml | nindent 4 }}
  {{- end }}
{{- end }}
