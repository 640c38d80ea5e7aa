global:
  checkNewVersion: false
  sendAnonymousUsage: false
entryPoints:
  web:
    address: 127.0.0.1:80
    asDefault: true
  metrics:
    address: 127.0.0.1:8082
ping:
  entryPoint: metrics
providers:
  providersThrottleDuration: 100ms
  file: { filename: traefik-tls.yaml, watch: false }
  kubernetesCRD: {}
  kubernetesGateway: {}
  kubernetesIngressNGINX: {}
metrics:
  prometheus:
    entryPoint: metrics
    addEntryPointsLabels: false
    addServicesLabels: true
    buckets: [0.01, 0.1, 0.25, 0.5, 1, 2.5]
log:
  level: ERROR
  noColor: true
