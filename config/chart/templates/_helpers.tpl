{{/*
A Deployment's selector cannot change, so any release that may once have been Flagger's keeps Flagger's names.
The release's name decides, and not a look at the cluster, so that `helm template` and Argo CD agree with Helm.
*/}}
{{- define "serin.product" -}}
{{ contains "serin" .Release.Name | ternary "serin" "flagger" }}
{{- end }}

{{- define "serin.name" -}}
{{ .Values.nameOverride | default (include "serin.product" .) | trunc 63 | trimSuffix "-" }}
{{- end }}

{{- define "serin.fullname" -}}
{{- $name := .Values.nameOverride | default (include "serin.product" .) }}
{{- $joined := contains $name .Release.Name | ternary .Release.Name (print .Release.Name "-" $name) }}
{{- .Values.fullnameOverride | default $joined | trunc 63 | trimSuffix "-" }}
{{- end }}

{{/* For the objects that Flagger names without the release. A Service's name is its series' `job` label. */}}
{{- define "serin.inheritedName" -}}
{{ include (eq (include "serin.product" .) "flagger" | ternary "serin.name" "serin.fullname") . }}
{{- end }}

{{- define "serin.serviceAccountName" -}}
{{ .Values.serviceAccount.name | default (.Values.serviceAccount.create | not | ternary "default" (include "serin.fullname" .)) }}
{{- end }}

{{- define "serin.selectorLabels" -}}
app.kubernetes.io/name: {{ include "serin.name" . | quote }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "serin.labels" -}}
{{ include "serin.selectorLabels" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ print .Chart.Name "-" .Chart.Version | replace "+" "_" | trunc 63 | trimSuffix "-" }}
{{- end }}

{{/* Takes our labels as YAML and a user's map, whose values may be numbers or booleans. Ours win. */}}
{{- define "serin.withLabels" -}}
{{- $labels := first . | fromYaml }}
{{- range $key, $value := last . }}
{{- $labels = merge $labels (dict $key (toString $value)) }}
{{- end }}
{{- toYaml $labels }}
{{- end }}

{{/* A list, or a string with commas, as such a string. */}}
{{- define "serin.commas" -}}
{{ if kindIs "slice" . }}{{ join "," . }}{{ else if . }}{{ . }}{{ end }}
{{- end }}

{{/* A JSON list, which is empty for all namespaces. */}}
{{- define "serin.watchedNamespaces" -}}
{{ include "serin.commas" .Values.namespace | nospace | splitList "," | compact | uniq | toJson }}
{{- end }}

{{/* It names a Service, so it has at most 63 characters. */}}
{{- define "serin.webhookName" -}}
{{ include "serin.fullname" . | trunc 55 | trimSuffix "-" }}-webhook
{{- end }}

{{/* It names a Service too. */}}
{{- define "serin.prometheusName" -}}
{{ include "serin.fullname" . | trunc 52 | trimSuffix "-" }}-prometheus
{{- end }}

{{/* "true" or nothing. */}}
{{- define "serin.webhookEnabled" -}}
{{- $choice := toString .Values.webhook.enabled }}
{{- if or (eq $choice "true") (and (eq $choice "auto") (not (include "serin.watchedNamespaces" . | fromJsonArray))) }}true{{ end }}
{{- end }}

{{/* Takes the root, a name, and a namespace or "". */}}
{{- define "serin.metadata" -}}
metadata:
  name: {{ index . 1 | quote }}
  {{- with index . 2 }}
  namespace: {{ . | quote }}
  {{- end }}
  labels:
    {{- include "serin.labels" (first .) | nindent 4 }}
{{- end }}

{{/* A label selector in kubectl's syntax, as a YAML list of matchExpressions. */}}
{{- define "serin.matchExpressions" -}}
{{- range regexFindAll `[^,(]+(\([^)]*\))?` . -1 }}
{{- $words := regexFindAll `[^\s,()=!]+` . -1 }}
{{- $rule := dict "key" (first $words) "operator" (contains "!" . | ternary "DoesNotExist" "Exists") }}
{{- if contains "(" . }}
{{- $rule = dict "key" (first $words) "operator" (eq (index $words 1) "in" | ternary "In" "NotIn") "values" (slice $words 2) }}
{{- else if contains "=" . }}
{{- $rule = dict "key" (first $words) "operator" (contains "!" . | ternary "NotIn" "In") "values" (rest $words | default (list "")) }}
{{- end }}
- {{ toJson $rule }}
{{- end }}
{{- end }}

{{/* The variables that hold URLs with secrets in them, as a JSON object. */}}
{{- define "serin.secretVariables" -}}
{{- $slack := .Values.slack | default dict }}
{{- $teams := .Values.msteams | default dict }}
{{- $set := dict }}
{{- range $name, $value := dict
  "SLACK_URL" $slack.url
  "SLACK_PROXY_URL" ($slack.proxyUrl | default $slack.proxy)
  "MSTEAMS_URL" $teams.url
  "MSTEAMS_PROXY_URL" $teams.proxyUrl
  "EVENT_WEBHOOK_URL" .Values.eventWebhook }}
{{- if $value }}{{ $_ := set $set $name $value }}{{ end }}
{{- end }}
{{- toJson $set }}
{{- end }}

{{/* Values written for Flagger's chart call these, in `affinity`. */}}
{{- define "flagger.name" }}{{ include "serin.name" . }}{{ end }}
{{- define "flagger.fullname" }}{{ include "serin.fullname" . }}{{ end }}
