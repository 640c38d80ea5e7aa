{{- if .Values.prometheus.install }}
{{- $name := include "serin.prometheusName" . }}
{{- $account := print (include "serin.serviceAccountName" .) "-prometheus" }}
{{- $config := .Files.Get "prometheus.yaml" }}
{{- $selector := dict "app.kubernetes.io/name" (print (include "serin.name" .) "-prometheus") "app.kubernetes.io/instance" .Release.Name | toJson -}}
apiVersion: v1
kind: ServiceAccount
{{ include "serin.metadata" (list . $account .Release.Namespace) }}
{{- include "serin.grant" (list . $name "" `- { apiGroups: [""], resources: [pods], verbs: [list, watch] }` $account) }}
---
apiVersion: v1
kind: ConfigMap
{{ include "serin.metadata" (list . $name .Release.Namespace) }}
data:
  prometheus.yml: |
    {{- $config | nindent 4 }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{ $selector }}
spec:
  selector: {{ $selector }}
  ports:
    - { name: http, port: 9090 }
---
apiVersion: apps/v1
kind: Deployment
{{ include "serin.metadata" (list . $name .Release.Namespace) }}
spec:
  selector:
    matchLabels: {{ $selector }}
  template:
    metadata:
      labels: {{ $selector }}
      annotations:
        checksum/config: {{ sha256sum $config }}
        appmesh.k8s.aws/sidecarInjectorWebhook: disabled
        sidecar.istio.io/inject: "false"
    spec:
      serviceAccountName: {{ $account }}
      {{- with .Values.prometheus.pullSecret }}
      imagePullSecrets: [{ name: {{ . | quote }} }]
      {{- end }}
      volumes:
        - { name: config-volume, configMap: { name: {{ $name }} } }
        - { name: data-volume, emptyDir: {} }
      containers:
        - name: prometheus
          image: {{ .Values.prometheus.image | quote }}
          args:
            - --config.file=/etc/prometheus/prometheus.yml
            - --storage.tsdb.path=/prometheus/data
            - --storage.tsdb.retention.time={{ .Values.prometheus.retention }}
          ports: [{ name: http, containerPort: 9090 }]
          livenessProbe: { httpGet: { path: /-/healthy, port: http } }
          readinessProbe: { httpGet: { path: /-/ready, port: http } }
          resources: { requests: { cpu: 10m, memory: 128Mi } }
          volumeMounts:
            - { name: config-volume, mountPath: /etc/prometheus }
            - { name: data-volume, mountPath: /prometheus/data }
          {{- if .Values.prometheus.securityContext.enabled }}
          securityContext: {{ toJson .Values.prometheus.securityContext.context }}
          {{- end }}
{{- end }}
