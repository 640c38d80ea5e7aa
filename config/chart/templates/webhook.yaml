{{- if include "serin.webhookEnabled" . }}
{{- $name := include "serin.webhookName" . }}
{{- $timeout := .Values.webhook.timeoutSeconds }}
{{- $isOwn := "has(request.options.fieldManager) && request.options.fieldManager == 'serin'" }}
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
{{ include "serin.registration" (list . "Validating") }}
  {{ include "serin.webhook" (list . "canaries" "/validate" .Values.webhook.failurePolicy $timeout) }}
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
{{ include "serin.registration" (list . "Mutating") }}
  {{ include "serin.holdWebhook" (list . "statefulsets" .Values.webhook.statefulSetFailurePolicy $timeout) }}
    rules:
      {{ include "serin.updatesOf" (list "apps" "v1" "statefulsets") }}
    matchConditions:
      - name: changes-what-pods-run
        expression: >-
          object.spec.template != oldObject.spec.template || object.spec.updateStrategy != oldObject.spec.updateStrategy ||
          object.spec.?ordinals.?start.orValue(0) != oldObject.spec.?ordinals.?start.orValue(0)
      - name: is-not-serins-own
        expression: "!({{ $isOwn }})"
  {{ include "serin.holdWebhook" (list . "traffic" .Values.webhook.targetFailurePolicy $timeout) }}
    rules:
      {{ include "serin.updatesOf" (list "apps" "v1" "deployments") }}
      {{ include "serin.updatesOf" (list "" "v1" "services") }}
      {{ include "serin.updatesOf" (list "serving.knative.dev" "v1" "services") }}
    matchConditions:
      # A Deployment has that annotation while its pods are on trial.
      - name: could-cut-traffic
        expression: >-
          request.resource.group == 'apps' ?
            'serin.dev/paused-on' in oldObject.metadata.?annotations.orValue({}) && (
              object.spec.template != oldObject.spec.template || object.spec.replicas < oldObject.spec.replicas ||
              (oldObject.spec.?paused.orValue(false) && !object.spec.?paused.orValue(false))) :
          request.resource.group == '' ?
            object.spec.?selector.orValue({}) != oldObject.spec.?selector.orValue({}) ||
            oldObject.spec.?ports.orValue([]).exists(was, object.spec.?ports.orValue([]).exists(port,
              port.port == was.port && port.protocol == was.protocol && port.targetPort != was.targetPort)) :
          object.spec.?traffic.orValue([]) != oldObject.spec.?traffic.orValue([])
      - name: is-not-serins-own
        expression: "!({{ $isOwn }})"
  # No request is at stake in what is left, so it is never refused. A rollback may pass here, and must not wait.
  {{ include "serin.holdWebhook" (list . "fields" "Ignore" (min 2 $timeout)) }}
    rules:
      {{ include "serin.updatesOf" (list "apps" "v1" "deployments, daemonsets, statefulsets") }}
      {{ include "serin.updatesOf" (list "" "v1" "services") }}
      {{ include "serin.updatesOf" (list "autoscaling" "v2" "horizontalpodautoscalers") }}
      {{ include "serin.updatesOf" (list "keda.sh" "v1alpha1" "scaledobjects") }}
      {{ include "serin.updatesOf" (list "serving.knative.dev" "v1" "services") }}
    matchConditions:
      - name: is-serins-own-or-changes-a-spec-or-a-pause
        expression: >-
          ({{ $isOwn }}) ||
          (request.resource.resource != 'statefulsets' && object.spec != oldObject.spec) ||
          ['autoscaling.keda.sh/paused-replicas', 'serin.dev/paused-by'].exists(key,
            object.metadata.?annotations[?key].orValue('') != oldObject.metadata.?annotations[?key].orValue(''))
  # Several Canaries may share a route, so it has no label. Each annotates it for as long as it has changed it.
  {{ include "serin.webhook" (list . "routes" "/hold" "Ignore" (min 2 $timeout)) }}
    rules:
      {{ include "serin.updatesOf" (list "gateway.networking.k8s.io" "v1" "httproutes, grpcroutes") }}
      {{ include "serin.updatesOf" (list "networking.istio.io" "v1, v1beta1" "virtualservices") }}
      {{ include "serin.updatesOf" (list "networking.k8s.io" "v1" "ingresses") }}
    matchConditions:
      - name: is-changed-by-serin
        expression: oldObject.metadata.?annotations.orValue({}).exists(key, key.startsWith('serin.dev/was-'))
      - name: is-not-serins-own
        expression: "!({{ $isOwn }})"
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
