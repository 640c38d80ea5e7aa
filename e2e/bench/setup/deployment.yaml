# A typical service, with about 3 KB of spec. NAME and NAMESPACE are filled in for each app.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: NAME
  namespace: NAMESPACE
  labels: { app: NAME, app.kubernetes.io/part-of: shop, app.kubernetes.io/managed-by: gitops, team: NAMESPACE }
spec:
  replicas: 4
  revisionHistoryLimit: 5
  selector:
    matchLabels: { app: NAME }
  strategy:
    type: RollingUpdate
    rollingUpdate: { maxSurge: 25%, maxUnavailable: 0 }
  template:
    metadata:
      labels: { app: NAME, app.kubernetes.io/part-of: shop, app.kubernetes.io/component: backend, team: NAMESPACE }
      annotations: { prometheus.io/scrape: "true", prometheus.io/port: "9797", prometheus.io/path: /metrics }
    spec:
      serviceAccountName: NAME
      securityContext: { runAsNonRoot: true, runAsUser: 10001, fsGroup: 10001, seccompProfile: { type: RuntimeDefault } }
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: topology.kubernetes.io/zone
          whenUnsatisfiable: ScheduleAnyway
          labelSelector: { matchLabels: { app: NAME } }
      containers:
        - name: app
          image: registry.example/shop/NAME:v0
          args: [serve, --port=8080, --metrics-port=9797, --shutdown-timeout=20s]
          ports:
            - { name: http, containerPort: 8080 }
            - { name: metrics, containerPort: 9797 }
          env:
            - { name: SERVICE_NAME, value: NAME }
            - { name: LOG_LEVEL, value: info }
            - { name: LOG_FORMAT, value: json }
            - { name: DATABASE_URL, value: "postgres://db.NAMESPACE.svc.cluster.local:5432/NAME?sslmode=require" }
            - { name: DATABASE_POOL_SIZE, value: "20" }
            - { name: CACHE_URL, value: "redis://cache.NAMESPACE.svc.cluster.local:6379/0" }
            - { name: OTEL_EXPORTER_OTLP_ENDPOINT, value: "http://collector.monitoring.svc.cluster.local:4317" }
            - { name: OTEL_TRACES_SAMPLER, value: parentbased_traceidratio }
            - { name: POD_IP, valueFrom: { fieldRef: { fieldPath: status.podIP } } }
            - { name: POD_ID, valueFrom: { fieldRef: { fieldPath: metadata.name } } }
          envFrom:
            - configMapRef: { name: NAME }
            - secretRef: { name: NAME }
          resources:
            requests: { cpu: 100m, memory: 128Mi }
            limits: { cpu: "1", memory: 512Mi }
          readinessProbe: { httpGet: { path: /readyz, port: http }, periodSeconds: 5, timeoutSeconds: 2 }
          livenessProbe: { httpGet: { path: /healthz, port: http }, initialDelaySeconds: 10, timeoutSeconds: 2 }
          lifecycle: { preStop: { sleep: { seconds: 5 } } }
          securityContext: { allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: { drop: [ALL] } }
          volumeMounts:
            - { name: tmp, mountPath: /tmp }
            - { name: logs, mountPath: /var/log/app }
        - name: log-shipper
          image: registry.example/platform/log-shipper:3.2.1
          args: [--input=/var/log/app/*.log, --output=logs.monitoring.svc.cluster.local:24224]
          resources:
            requests: { cpu: 10m, memory: 32Mi }
            limits: { memory: 64Mi }
          securityContext: { allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: { drop: [ALL] } }
          volumeMounts:
            - { name: logs, mountPath: /var/log/app, readOnly: true }
      volumes:
        - { name: tmp, emptyDir: { medium: Memory, sizeLimit: 64Mi } }
        - { name: logs, emptyDir: {} }
