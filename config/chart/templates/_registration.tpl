{{/* The start of a webhook's registration. Takes the root, Validating or Mutating, a resource, a path and a failure policy. */}}
{{- define "serin.registration" -}}
{{- $root := first . }}
{{- $name := include "serin.webhookName" $root -}}
apiVersion: admissionregistration.k8s.io/v1
kind: {{ index . 1 }}WebhookConfiguration
{{ include "serin.metadata" (list $root $name "") }}
  {{- if $root.Values.webhook.certManager.enabled }}
  annotations:
    cert-manager.io/inject-ca-from: {{ $root.Release.Namespace }}/{{ $name }}
  {{- end }}
webhooks:
  - name: {{ index . 2 }}.serin.dev
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: {{ last . }}
    timeoutSeconds: {{ $root.Values.webhook.timeoutSeconds }}
    clientConfig:
      service:
        name: {{ $name }}
        namespace: {{ $root.Release.Namespace | quote }}
        port: 9443
        path: {{ index . 3 }}
    {{- with include "serin.watchedNamespaces" $root | fromJsonArray }}
    namespaceSelector:
      matchExpressions:
        - { key: kubernetes.io/metadata.name, operator: In, values: {{ toJson . }} }
    {{- end }}
{{- end }}
