{{- /*
Once the operator has gone, a Job takes its finalizers off, or no Canary could be deleted. It runs after the uninstall,
since a running operator would add them again, and so it brings its own account. An account that is not the chart's stays.
*/}}
{{- if or .Values.rbac.create (not .Values.serviceAccount.create) }}
{{- $name := print (include "serin.fullname" . | trunc 53 | trimSuffix "-") "-uninstall" }}
{{- $hook := "annotations: { helm.sh/hook: post-delete, helm.sh/hook-weight: %q, helm.sh/hook-delete-policy: \"before-hook-creation,hook-succeeded\" }" }}

{{- if .Values.rbac.create }}
apiVersion: v1
kind: ServiceAccount
{{ include "serin.metadata" (list . $name .Release.Namespace) }}
  {{ printf $hook "-1" }}
{{- range include "serin.watchedNamespaces" . | fromJsonArray | default (list "") }}
{{- $kind := empty . | ternary "ClusterRole" "Role" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
{{ include "serin.metadata" (list $ $name .) }}
  {{ printf $hook "-1" }}
rules:
  - { apiGroups: [flagger.app], resources: [canaries], verbs: [list, patch] }
  - { apiGroups: [serin.dev], resources: [rollouts], verbs: [list, patch] }
  - { apiGroups: [""], resources: [services], verbs: [list, patch] }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
{{ include "serin.metadata" (list $ $name .) }}
  {{ printf $hook "-1" }}
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $name | quote }} }
subjects:
  - { kind: ServiceAccount, name: {{ $name | quote }}, namespace: {{ $.Release.Namespace | quote }} }
{{- end }}
---
{{- end }}
apiVersion: batch/v1
kind: Job
{{ include "serin.metadata" (list . $name .Release.Namespace) }}
  {{ printf $hook "0" }}
spec:
  backoffLimit: 1
  activeDeadlineSeconds: 240
  template:
    metadata:
      # A mesh's proxy would keep the Job from ending.
      labels: { sidecar.istio.io/inject: "false", kuma.io/sidecar-injection: disabled }
      annotations:
        appmesh.k8s.aws/sidecarInjectorWebhook: disabled
        linkerd.io/inject: disabled
        openservicemesh.io/sidecar-injection: disabled
    spec:
      restartPolicy: Never
      serviceAccountName: {{ .Values.rbac.create | ternary $name (include "serin.serviceAccountName" .) | quote }}
      {{- with .Values.image.pullSecret }}
      imagePullSecrets:
        - name: {{ . }}
      {{- end }}
      {{- range $field, $value := dict "nodeSelector" .Values.nodeSelector "tolerations" .Values.tolerations }}
      {{- if $value }}{{ dict $field $value | toYaml | nindent 6 }}{{ end }}
      {{- end }}
      containers:
        - name: uninstall
          {{- with .Values.image }}
          image: "{{ .repository }}:{{ .tag | default $.Chart.AppVersion }}{{ with .digest }}@{{ . }}{{ end }}"
          imagePullPolicy: {{ .pullPolicy }}
          {{- end }}
          command: [/serin]
          args:
            - --uninstall
            {{- range include "serin.arguments" . | fromYamlArray }}
            {{- if regexMatch "^--?(namespace|watch-label-selector)=" (toString .) }}
            - {{ quote . }}
            {{- end }}
            {{- end }}
          terminationMessagePolicy: FallbackToLogsOnError
          {{- range $field, $value := dict
            "resources" .Values.resources
            "securityContext" (and .Values.securityContext.enabled .Values.securityContext.context) }}
          {{- if $value }}{{ dict $field $value | toYaml | nindent 10 }}{{ end }}
          {{- end }}
{{- end }}
