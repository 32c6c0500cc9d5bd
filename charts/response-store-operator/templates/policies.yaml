{{- /*
Helm refuses a manifest that has a kind which the cluster does not know yet. So the revision that
brings the CRDs creates its policies in a hook, marked as this release's, and the next revision
adopts them. Where there is no cluster to look at (`helm template`, Argo CD) they are plain objects.
*/}}
{{- $known := .Capabilities.APIVersions.Has "responsestore.dev/v1alpha1/ResponseStorePolicy" }}
{{- $owner := dict "meta.helm.sh/release-name" .Release.Name "meta.helm.sh/release-namespace" .Release.Namespace }}
{{- $hook := dict }}
{{- if and .Values.policies .Values.crds.enabled (not $known) (lookup "v1" "Namespace" "" "kube-system") }}
{{- $hook = merge (dict "helm.sh/hook" "post-install,post-upgrade,post-rollback") $owner }}
{{- end }}

{{- $declared := list }}
{{- range $name, $policy := .Values.policies }}
{{- if $policy }}
{{- $namespace := $policy.namespace | default $.Release.Namespace }}
{{- if and $.Values.watchNamespaces (not (has $namespace $.Values.watchNamespaces)) }}
{{- fail (printf "policies.%s is in namespace %s, which this release does not watch: set policies.%s.namespace, or add %s to watchNamespaces" $name $namespace $name $namespace) }}
{{- end }}
{{- $declared = append $declared (list $namespace $name) }}
---
apiVersion: responsestore.dev/v1alpha1
kind: ResponseStorePolicy
metadata:
  name: {{ $name | quote }}
  namespace: {{ $namespace | quote }}
  labels:
    {{- include "response-store-operator.labels" (list $ $policy.labels) | nindent 4 }}
  {{- with merge dict $hook ($policy.annotations | default dict) }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  {{- toYaml $policy.spec | nindent 2 }}
{{- end }}
{{- end }}

{{- /*
A policy that leaves the values before it was adopted would go on deleting, unknown to Helm.
Helm deletes an object that a hook is about to replace, and then the suspended replacement too.
*/}}
{{- if and .Release.IsUpgrade .Values.crds.enabled $known }}
{{- range (lookup "responsestore.dev/v1alpha1" "ResponseStorePolicy" "" "").items }}
{{- $annotations := .metadata.annotations | default dict }}
{{- $ours := deepEqual $owner (pick $annotations "meta.helm.sh/release-name" "meta.helm.sh/release-namespace") }}
{{- if and $ours (hasKey $annotations "helm.sh/hook") (not (has (list .metadata.namespace .metadata.name) $declared)) }}
---
apiVersion: responsestore.dev/v1alpha1
kind: ResponseStorePolicy
metadata:
  name: {{ .metadata.name | quote }}
  namespace: {{ .metadata.namespace | quote }}
  annotations:
    helm.sh/hook: pre-upgrade
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  {{- merge (dict "suspend" true) .spec | toYaml | nindent 2 }}
{{- end }}
{{- end }}
{{- end }}
