{{- if .Values.rbac.create }}
{{- $name := include "serin.fullname" . }}
{{- $account := include "serin.serviceAccountName" . }}
{{- $namespaces := include "serin.watchedNamespaces" . | fromJsonArray }}
{{- $kuma := "- { apiGroups: [kuma.io], resources: [trafficroutes], verbs: [get, list, watch, create, patch, delete] }" }}
{{- $kuma = print $kuma "\n- { apiGroups: [kuma.io], resources: [meshes, trafficpermissions], verbs: [list, watch] }" }}

{{- range $namespaces }}
{{- include "serin.grant" (list $ $name . (include "serin.rules" $) $account) }}
{{- end }}
{{- if not $namespaces }}
{{- $crds := "- { apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions], verbs: [list, watch] }" }}
{{- $labels := `- { apiGroups: [""], resources: [namespaces], verbs: [list, watch] }` }}
{{- include "serin.grant" (list . $name "" (list (include "serin.rules" .) $kuma $crds $labels | join "\n") $account) }}
{{- else if or .Values.rbac.kumaTrafficRoutes (eq (toString .Values.meshProvider) "kuma") }}
{{- include "serin.grant" (list . (print $name "-kuma-" .Release.Namespace) "" $kuma $account) }}
{{- end }}

{{- if .Values.leaderElection.enabled }}
{{- $home := eq (len $namespaces) 1 | ternary (first $namespaces) .Release.Namespace }}
{{- $rule := "- { apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, create, patch] }" }}
{{- include "serin.grant" (list . (print $name "-election") $home $rule $account) }}
{{- end }}

{{- if and (include "serin.webhookEnabled" .) (not .Values.webhook.certManager.enabled) }}
{{- $webhook := include "serin.webhookName" . }}
{{- $rule := "- { apiGroups: [%q], resources: [%s], resourceNames: [%q], verbs: [get, list, watch, patch] }" }}
{{- include "serin.grant" (list . $webhook "" (printf $rule "admissionregistration.k8s.io" "validatingwebhookconfigurations, mutatingwebhookconfigurations" $webhook) $account) }}
{{- if $namespaces }}
{{- include "serin.grant" (list . $webhook .Release.Namespace (printf $rule "" "secrets" $webhook) $account) }}
{{- end }}
{{- end }}
{{- end }}
