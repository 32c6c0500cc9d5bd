{{- /* `helm test`. Its pod has a name label of its own, or it would count as a replica. */}}
{{- $fullname := include "response-store-operator.fullname" . }}
{{- $name := printf "%s-test" (regexReplaceAll "[.-]+$" (trunc 58 $fullname) "") }}
{{- $own := dict "app.kubernetes.io/name" $name "app.kubernetes.io/instance" .Release.Name }}
apiVersion: v1
kind: Pod
metadata:
  name: {{ $name | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "response-store-operator.labels" (list . .Values.podLabels) | fromYaml | merge (deepCopy $own) | toYaml | nindent 4 }}
  annotations:
    {{- merge (dict "helm.sh/hook" "test") (.Values.podAnnotations | default dict) | toYaml | nindent 4 }}
spec:
  restartPolicy: Never
  serviceAccountName: {{ include "response-store-operator.serviceAccountName" . | quote }}
  automountServiceAccountToken: true
  enableServiceLinks: false
  containers:
    - name: check
      image: {{ include "response-store-operator.image" . | quote }}
      imagePullPolicy: {{ .Values.image.pullPolicy }}
      args:
        - check
        - --lease-name={{ $fullname }}
        {{- with .Values.watchNamespaces }}
        - --watch-namespaces={{ join "," . }}
        {{- end }}
        {{- range $policy, $values := .Values.policies }}
        {{- if $values }}
        {{- range $values.namespaces | default (list ($values.namespace | default $.Release.Namespace)) }}
        - {{ printf "%s/%s" . $policy | quote }}
        {{- end }}
        {{- end }}
        {{- end }}
      terminationMessagePolicy: FallbackToLogsOnError
      {{- pick .Values "resources" "securityContext" | toYaml | nindent 6 }}
  {{- $verbatim := pick .Values "dnsConfig" "nodeSelector" "tolerations" }}
  {{- $pullSecrets := include "response-store-operator.imagePullSecrets" . | fromYamlArray }}
  {{- merge $verbatim (dict "imagePullSecrets" $pullSecrets "securityContext" .Values.podSecurityContext) | toYaml | nindent 2 }}
{{- if .Values.networkPolicy.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ $name | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "response-store-operator.labels" (list . dict) | nindent 4 }}
spec:
  podSelector:
    matchLabels:
      {{- toYaml $own | nindent 6 }}
  policyTypes: [Ingress, Egress]
  egress:
    {{- .Values.networkPolicy.apiServer | default list | toYaml | nindent 4 }}
{{- end }}
