{{- $fullname := include "response-store-operator.fullname" . }}
{{- $view := toString .Values.rbac.aggregateToView }}
{{- if and .Values.rbac.create (or (eq $view "true") (and (eq $view "auto") (not .Values.watchNamespaces))) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $fullname }}-view
  labels:
    {{- include "response-store-operator.labels" (list . dict) | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - apiGroups: [responsestore.dev]
    resources: [responsestorepolicies, cleanupruns]
    verbs: [get, list, watch]
{{- end }}
{{- if and .Values.rbac.create .Values.rbac.aggregateToEdit }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $fullname }}-edit
  labels:
    {{- include "response-store-operator.labels" (list . dict) | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
    rbac.authorization.k8s.io/aggregate-to-admin: "true"
rules:
  # Not /status: scheduling and reaping trust it, so only the operator writes it.
  - apiGroups: [responsestore.dev]
    resources: [responsestorepolicies, cleanupruns]
    verbs: [get, list, watch, create, update, patch, delete, deletecollection]
{{- end }}
