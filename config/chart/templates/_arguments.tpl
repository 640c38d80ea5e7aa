{{/* The operator's arguments, as a YAML list. */}}
{{- define "serin.arguments" -}}
{{- $values := .Values }}
{{- $flags := dict
  "allow-destinations" $values.allowDestinations
  "cluster-name" $values.clusterName
  "drain" $values.drain
  "include-label-prefix" $values.includeLabelPrefix
  "ingress-annotations-prefix" $values.ingressAnnotationsPrefix
  "ingress-class" $values.ingressClass
  "kstatus" $values.kstatus
  "kubeconfig-burst" $values.kubeconfigBurst
  "kubeconfig-qps" $values.kubeconfigQPS
  "log-level" $values.logLevel
  "max-concurrent-releases" $values.maxConcurrentReleases
  "mesh-provider" $values.meshProvider
  "metrics-delay" $values.metrics.delay
  "metrics-scrape-interval" $values.metrics.scrapeInterval
  "metrics-server" $values.metricsServer
  "min-interval" $values.minInterval
  "namespace" (include "serin.watchedNamespaces" . | fromJsonArray)
  "no-cross-namespace-refs" $values.noCrossNamespaceRefs
  "selector-labels" $values.selectorLabels
  "slack-channel" ($values.slack).channel
  "slack-user" ($values.slack).user
  "threadiness" $values.threadiness
  "watch-label-selector" $values.watchLabelSelector
  "zap-encoding" $values.logEncoding }}

{{- with $values.configTracking }}
{{- $_ := set $flags "enable-config-tracking" (toString .enabled) }}
{{- end }}

{{- if $values.prometheus.install }}
{{- $_ := set $flags "metrics-server" (printf "http://%s:9090" (include "serin.prometheusName" .)) }}
{{- $_ := set $flags "metrics-scrape-interval" ($values.metrics.scrapeInterval | default "5s") }}
{{- end }}

{{- if $values.metrics.credentialsSecret }}
{{- $_ := set $flags "metrics-credentials" "/etc/serin/metrics" }}
{{- end }}

{{- if $values.controlplane.kubeconfig.secretName }}
{{- $_ := set $flags "kubeconfig-service-mesh" (print "/tmp/controlplane/" $values.controlplane.kubeconfig.key) }}
{{- end }}

{{- if $values.leaderElection.enabled }}
{{- $_ := set $flags "enable-leader-election" true }}
{{- $_ := set $flags "leader-election-namespace" .Release.Namespace }}
{{- $_ := set $flags "leader-election-id" $values.leaderElection.id }}
{{- end }}

{{- if include "serin.webhookEnabled" . }}
{{- $_ := set $flags "webhook-port" 9443 }}
{{- if $values.webhook.certManager.enabled }}
{{- $_ := set $flags "webhook-cert-dir" "/etc/serin/webhook" }}
{{- else }}
{{- $_ := set $flags "webhook-service" (include "serin.webhookName" .) }}
{{- end }}
{{- end }}

{{- $arguments := list }}
{{- range $name, $value := $flags }}
{{- with include "serin.commas" $value }}{{ $arguments = append $arguments (printf "--%s=%s" $name .) }}{{ end }}
{{- end }}
{{- range $flag, $pairs := dict "metrics-header" $values.metrics.headers "metrics-label" $values.metrics.labels }}
{{- range $name, $value := $pairs }}{{ $arguments = append $arguments (printf "--%s=%s=%v" $flag $name $value) }}{{ end }}
{{- end }}
{{- concat $arguments ($values.extraArgs | default list) | toYaml }}
{{- end }}
