{{- $selector := include "response-store-operator.selectorLabels" . }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "response-store-operator.metadata" (list . dict) | nindent 2 }}
  {{- with .Values.deploymentAnnotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  replicas: {{ toJson .Values.replicaCount }}
  revisionHistoryLimit: {{ toJson .Values.revisionHistoryLimit }}
  strategy:
    {{- /* The default's rollingUpdate is merged into a Recreate, where the API server refuses it. */}}
    {{- eq .Values.strategy.type "Recreate" | ternary (pick .Values.strategy "type") .Values.strategy | toYaml | nindent 4 }}
  selector:
    matchLabels:
      {{- $selector | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "response-store-operator.labels" (list . .Values.podLabels) | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "response-store-operator.serviceAccountName" . | quote }}
      automountServiceAccountToken: true
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ toJson .Values.terminationGracePeriodSeconds }}
      containers:
        - name: operator
          image: {{ include "response-store-operator.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - run
            - --listen={{ .Values.listen.address }}:{{ .Values.listen.port }}
            - --lease-name={{ include "response-store-operator.fullname" . }}
            - --lease-duration={{ .Values.leaderElection.leaseDuration }}
            - --renew-deadline={{ .Values.leaderElection.renewDeadline }}
            - --retry-period={{ .Values.leaderElection.retryPeriod }}
            - --log-level={{ .Values.logLevel }}
            - --log-format={{ .Values.logFormat }}
            {{- with .Values.logDeletes }}
            - --log-deletes={{ . }}
            {{- end }}
            - --cluster-domain={{ .Values.clusterDomain }}
            - --broker-sources={{ include "response-store-operator.brokerSources" . }}
            {{- with .Values.allowedHosts }}
            - {{ printf "--allowed-hosts=%s" (join "," .) | quote }}
            {{- end }}
            {{- with .Values.watchNamespaces }}
            - --watch-namespaces={{ join "," . }}
            {{- end }}
            {{- if not .Values.rbac.readSecrets }}
            - --no-secrets
            {{- end }}
            {{- if .Values.metrics.tableNames }}
            - --metrics-table-names
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: POD_NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
            - name: POD_UID
              valueFrom: {fieldRef: {fieldPath: metadata.uid}}
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - name: metrics
              containerPort: {{ .Values.listen.port }}
              protocol: TCP
          {{- range $probe, $path := dict "livenessProbe" "/healthz" "readinessProbe" "/readyz" }}
          {{ $probe }}:
            {{- merge (dict "httpGet" (dict "path" $path "port" "metrics")) (get $.Values $probe | default dict) | toYaml | nindent 12 }}
          {{- end }}
          terminationMessagePolicy: FallbackToLogsOnError
          {{- range $field, $value := dict "resources" .Values.resources "securityContext" .Values.securityContext "volumeMounts" .Values.extraVolumeMounts }}
          {{- with $value }}
          {{ $field }}:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          {{- end }}
      {{- with .Values.topologySpreadConstraints }}
      topologySpreadConstraints:
        {{- range . }}
        {{- $own := dict "labelSelector" (.labelSelector | default (dict "matchLabels" (fromYaml $selector))) }}
        {{- merge $own . | list | toYaml | nindent 8 }}
        {{- end }}
      {{- end }}
      {{- $verbatim := pick .Values "affinity" "dnsConfig" "nodeSelector" "priorityClassName" "tolerations" }}
      {{- $pullSecrets := include "response-store-operator.imagePullSecrets" . | fromYamlArray }}
      {{- range $field, $value := merge $verbatim (dict "imagePullSecrets" $pullSecrets "securityContext" .Values.podSecurityContext "volumes" .Values.extraVolumes) }}
      {{- with $value }}
      {{ $field }}:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- end }}
