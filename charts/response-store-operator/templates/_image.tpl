{{/* The repository, with a parent chart's global.imageRegistry in place of its own registry. */}}
{{- define "response-store-operator.repository" -}}
{{- $repository := .Values.image.repository }}
{{- $registry := (.Values.global).imageRegistry | default "" | trimSuffix "/" }}
{{- if and $registry (not (hasPrefix (printf "%s/" $registry) $repository)) }}
{{- $repository = printf "%s/%s" $registry (regexReplaceAll "^([^/]*[.:][^/]*|localhost)/" $repository "") }}
{{- end }}
{{- $repository }}
{{- end }}

{{- define "response-store-operator.image" -}}
{{- $tag := .Values.image.tag }}
{{- /* Helm reads a number in a values file as a float, which is exact only below 2^53. */}}
{{- if kindIs "float64" $tag }}
{{- if ge $tag 9007199254740992.0 }}
{{- fail "image.tag was read as a number, and has lost digits: put it in quotes" }}
{{- end }}
{{- $tag = int64 $tag }}
{{- end }}
{{- include "response-store-operator.repository" . }}
{{- with .Values.image.digest }}@{{ . }}{{ else }}:{{ kindIs "invalid" $tag | ternary "" (toString $tag) | default $.Chart.AppVersion }}{{ end }}
{{- end }}

{{/* A parent chart's and the release's own. Parents write theirs as names, or as {name: …}. */}}
{{- define "response-store-operator.imagePullSecrets" -}}
{{- $secrets := list }}
{{- range concat ((.Values.global).imagePullSecrets | default list) (.Values.imagePullSecrets | default list) }}
{{- $secrets = append $secrets (kindIs "map" . | ternary . (dict "name" (toString .))) }}
{{- end }}
{{- uniq $secrets | toYaml }}
{{- end }}
