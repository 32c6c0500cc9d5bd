{{- /*
Helm refuses a manifest that has a kind which the cluster does not know yet. So the revision that
brings the CRDs creates its policies in a hook, marked as this release's, and the next revision
adopts them. Where there is no cluster to look at (`helm template`, Argo CD) they are plain objects.
*/}}
{{- $known := .Capabilities.APIVersions.Has "responsestore.dev/v1alpha1/ResponseStorePolicy" }}
{{- $owner := dict "meta.helm.sh/release-name" .Release.Name "meta.helm.sh/release-namespace" .Release.Namespace }}
{{- $early := and .Values.policies .Values.crds.enabled (not $known) (lookup "v1" "Namespace" "" "kube-system") }}

{{- $checksums := dict }}
{{- range $name, $policy := .Values.policies }}
{{- if $policy }}
{{- if and $policy.namespace $policy.namespaces }}
{{- fail (printf "policies.%s has both namespace and namespaces: keep one" $name) }}
{{- end }}
{{- range $namespace := $policy.namespaces | default (list ($policy.namespace | default $.Release.Namespace)) }}
{{- if and $.Values.watchNamespaces (not (has $namespace $.Values.watchNamespaces)) }}
{{- fail (printf "policies.%s is in namespace %s, which this release does not watch: set policies.%s.namespace or .namespaces, or add %s to watchNamespaces" $name $namespace $name $namespace) }}
{{- end }}
{{- /* A change to the list leaves the policies in its other namespaces alone. */}}
{{- $checksum := omit $policy "namespaces" | toJson | sha256sum }}
{{- $_ := set $checksums (printf "%s/%s" $namespace $name) $checksum }}
{{- $hook := dict }}
{{- if $early }}
{{- $hook = merge (dict "helm.sh/hook" "post-install,post-upgrade,post-rollback" "checksum/values" $checksum) $owner }}
{{- end }}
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
{{- end }}

{{- /*
Adoption misses a policy that has left the values, and without server-side apply one whose values
have changed. Either would go on deleting by its old rules, so it is removed first. Helm deletes an
object that a hook is about to replace, and then the suspended replacement too.
*/}}
{{- if and .Release.IsUpgrade .Values.crds.enabled $known }}
{{- range (lookup "responsestore.dev/v1alpha1" "ResponseStorePolicy" "" "").items }}
{{- $annotations := .metadata.annotations | default dict }}
{{- $ours := deepEqual $owner (pick $annotations "meta.helm.sh/release-name" "meta.helm.sh/release-namespace") }}
{{- $checksum := get $checksums (printf "%s/%s" .metadata.namespace .metadata.name) }}
{{- if and $ours (hasKey $annotations "helm.sh/hook") (ne $checksum (get $annotations "checksum/values")) }}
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
