{{- with .Values.metrics.prometheusRule }}
{{- if .enabled }}
{{- $settings := . }}
{{- $job := include "response-store-operator.serviceName" $ }}
{{- $selector := .selector | default (printf "namespace=%q, job=%q" $.Release.Namespace $job) }}
{{- $rules := list }}
{{- range $rule := $.Files.Get "files/alerts.yaml" | fromYamlArray }}
{{- /* With --reuse-values, an alert that is newer than the release has no settings of its own. */}}
{{- $alert := get $settings.alerts $rule.alert | default (dict "enabled" true "for" $rule.for "severity" $rule.labels.severity) }}
{{- if $alert.enabled }}
{{- $_ := set $rule "expr" (replace "$release" $selector $rule.expr) }}
{{- $_ := set $rule "for" $alert.for }}
{{- $_ := set $rule "labels" (merge (dict "severity" $alert.severity) ($settings.alertLabels | default dict) (dict "namespace" $.Release.Namespace "job" $job)) }}
{{- $_ := set $rule.annotations "runbook_url" (printf "%s#%s" $settings.runbookUrl (lower $rule.alert)) }}
{{- $rules = append $rules $rule }}
{{- end }}
{{- end }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "response-store-operator.metadata" (list $ .labels) | nindent 2 }}
spec:
  groups:
    - name: response-store-operator
      rules:
        {{- toYaml $rules | nindent 8 }}
{{- end }}
{{- end }}
