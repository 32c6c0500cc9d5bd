{{- with .Values.metrics.prometheusRule }}
{{- if .enabled }}
{{- $settings := . }}
{{- $job := include "response-store-operator.serviceName" $ }}
{{- $selector := .selector | default (printf "namespace=%q, job=%q" $.Release.Namespace $job) }}
{{- /* What a ServiceMonitor, the usual jobs for annotated pods, and OpenTelemetry's collector add. */}}
{{- $replica := "namespace, job, instance, pod, container, endpoint, service, node, pod_name, pod_template_hash, kubernetes_pod_name, kubernetes_node, app_kubernetes_io_version, helm_sh_chart, k8s_pod_name, k8s_pod_uid, k8s_node_name, k8s_replicaset_name, service_instance_id, prometheus_replica" }}
{{- $cluster := "cluster, cluster_id, cluster_name, k8s_cluster, k8s_cluster_name, kube_cluster, kubernetes_cluster, prometheus, region, datacenter, site, env, environment" }}
{{- $rules := list }}
{{- range $rule := $.Files.Get "files/alerts.yaml" | fromYamlArray }}
{{- /* With --reuse-values, an alert that is newer than the release has no settings of its own. */}}
{{- $alert := get $settings.alerts $rule.alert | default (dict "enabled" true "for" $rule.for "severity" $rule.labels.severity) }}
{{- if $alert.enabled }}
{{- /* Until a new leader has led for a minute, what last held still holds. `keep_firing_for` would do
       it for firing alerts only, and a Prometheus before 2.42 refuses a file that has it. */}}
{{- if ne $rule.alert "ResponseStoreNoLeader" }}
{{- $settled := "response_store_leader{$release} == 1 and response_store_leader{$release} offset 1m == 1" }}
{{- $_ := set $rule "expr" (printf "(%[1]s)\nor (last_over_time((%[1]s)[3m:30s]) unless ignoring ($replica, policy_namespace, policy, broker, watched_namespace) (%[2]s))" $rule.expr $settled) }}
{{- end }}
{{- $_ := set $rule "expr" ($rule.expr | replace "$replica" $replica | replace "$cluster" $cluster | replace "$release" $selector) }}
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
