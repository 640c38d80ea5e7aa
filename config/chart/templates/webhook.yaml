{{- if include "serin.webhookEnabled" . }}
{{- $name := include "serin.webhookName" . }}
{{- $certManager := .Values.webhook.certManager -}}
apiVersion: v1
kind: Service
{{ include "serin.metadata" (list . $name .Release.Namespace) }}
spec:
  selector:
    {{- include "serin.selectorLabels" . | nindent 4 }}
  ports:
    - name: https-webhook
      port: 9443
      targetPort: webhook
---
{{ include "serin.registration" (list . "Validating" "canaries" "/validate" .Values.webhook.failurePolicy) }}
    rules:
      - apiGroups: [flagger.app]
        apiVersions: [v1beta1]
        resources: [canaries]
        operations: [CREATE, UPDATE]
        scope: Namespaced
      - apiGroups: [serin.dev]
        apiVersions: [v1alpha1]
        resources: [rollouts]
        operations: [CREATE, UPDATE]
        scope: Namespaced
    matchConditions:
      - name: changes-the-spec
        expression: oldObject == null || object.?spec.orValue({}) != oldObject.?spec.orValue({})
      - name: is-not-being-deleted
        expression: "!has(object.metadata.deletionTimestamp)"
    {{- with .Values.watchLabelSelector }}
    objectSelector:
      matchExpressions:
        {{- include "serin.matchExpressions" . | trim | nindent 8 }}
    {{- end }}
---
{{ include "serin.registration" (list . "Mutating" "statefulsets" "/hold" .Values.webhook.statefulSetFailurePolicy) }}
    # A later webhook may change the template.
    reinvocationPolicy: IfNeeded
    rules:
      - apiGroups: [apps]
        apiVersions: [v1]
        resources: [statefulsets]
        operations: [UPDATE]
        scope: Namespaced
    objectSelector:
      matchLabels:
        serin.dev/held: "true"
    matchConditions:
      - name: changes-what-pods-run
        expression: >-
          object.spec.template != oldObject.spec.template || object.spec.updateStrategy != oldObject.spec.updateStrategy ||
          object.spec.?ordinals.?start.orValue(0) != oldObject.spec.?ordinals.?start.orValue(0)
      - name: is-not-serins-own
        expression: "!has(request.options.fieldManager) || request.options.fieldManager != 'serin'"
---
{{- if not $certManager.enabled }}
# serin fills it in.
apiVersion: v1
kind: Secret
{{ include "serin.metadata" (list . $name .Release.Namespace) }}
{{- else }}
apiVersion: cert-manager.io/v1
kind: Certificate
{{ include "serin.metadata" (list . $name .Release.Namespace) }}
spec:
  secretName: {{ $name }}
  dnsNames: [{{ $name }}.{{ .Release.Namespace }}.svc]
  issuerRef: {{ $certManager.issuerRef | default (dict "name" $name) | toJson }}
{{- if not $certManager.issuerRef }}
---
apiVersion: cert-manager.io/v1
kind: Issuer
{{ include "serin.metadata" (list . $name .Release.Namespace) }}
spec:
  selfSigned: {}
{{- end }}
{{- end }}
{{- end }}
