# Every value of Flagger's chart is taken, under the same name. An empty value leaves serin's own default in force.
# A value that values.schema.json does not list is refused.

image:
  # No image is published: push the one from `make image`, and name it here.
  repository: serin
  # Default: the chart's appVersion.
  tag: ""
  # Such as sha256:0123..., which then decides instead of the tag.
  digest: ""
  pullPolicy: IfNotPresent
  # The name of one Secret.
  pullSecret: ""

# Objects get the names that Flagger's chart would give them, unless the release's name contains "serin".
nameOverride: ""
fullnameOverride: ""

crd:
  # The release installs the CRDs if they are missing, upgrades those that it owns, and never deletes one. If something
  # else installed them and they are outdated, it stops before it changes anything, and says how to upgrade them.
  # With true it claims them whoever installed them.
  create: false
  # Neither installs the CRDs nor looks at them. For an installer that has no cluster rights.
  skip: false
  # Refuses the deletion of the CRDs, which would delete every Canary. It is left out when namespace is set.
  protect: true

# --- What serin looks after

# The namespaces to watch, as a list or with commas. Each gets a Role, in place of the ClusterRole. Default: all.
namespace: ""
# Only the Canaries and Rollouts that this label selector picks.
watchLabelSelector: ""
# The most Canaries that may release at once. The rest wait in order of arrival. Default: no limit.
maxConcurrentReleases: ""
# Blocks a Canary that refers to an object in another namespace.
noCrossNamespaceRefs: false
# The only hosts, *.suffixes, addresses and CIDRs that hooks, checks and alerts may call.
allowDestinations: []
# Admission policies: only a Secret's reader may say where it is sent, and only an object's reader may refer to it from
# another namespace.
accessPolicy:
  # They take cluster rights, so with auto they are left out when both namespace and crd.skip are set.
  enabled: auto

# --- Releases

# The router for Canaries that name none. Default: istio.
meshProvider: ""
ingressAnnotationsPrefix: ""
ingressClass: ""
# Default: app,name,app.kubernetes.io/name
selectorLabels: ""
includeLabelPrefix: ""
configTracking:
  enabled: true
# The floor under analysis.interval. Default: 10s.
minInterval: ""
# The wait between moving traffic off pods and stopping them. Default: 10s, and more for a router that needs it.
drain: ""
# Adds the conditions Ready, Reconciling and Stalled, so that Helm and Flux wait for each verdict.
kstatus: false
controlplane:
  # A Secret with the kubeconfig of the cluster that holds the routers' objects.
  kubeconfig:
    secretName: ""
    key: kubeconfig

# --- Metric checks

metricsServer: http://prometheus:9090
metrics:
  # A Secret with the keys token, or username and password, and optionally ca.crt.
  credentialsSecret: ""
  # Such as X-Scope-OrgID: shop. They appear in the pod's arguments.
  headers: {}
  # Labels that the series of built-in metrics must have, such as cluster: west.
  labels: {}
  # Default: 15s, or 5s with the bundled Prometheus.
  scrapeInterval: ""
  # Default: 5s.
  delay: ""

# A small Prometheus with no lasting storage, which takes the place of metricsServer.
prometheus:
  install: false
  image: docker.io/prom/prometheus:v2.41.0
  pullSecret: ""
  retention: 2h
  securityContext:
    enabled: false
    context:
      readOnlyRootFilesystem: true
      runAsUser: 10001

# --- Alerts. The URLs go into a Secret. To keep them out of the values too, use env or envFrom.

clusterName: ""
eventWebhook: ""
slack:
  url: ""
  user: flagger
  channel: ""
  # slack.proxy means the same.
  proxyUrl: ""
# Takes the place of Slack.
msteams:
  url: ""
  proxyUrl: ""
# These may set SLACK_URL, SLACK_TOKEN, SLACK_PROXY_URL, MSTEAMS_URL, MSTEAMS_PROXY_URL and EVENT_WEBHOOK_URL.
env: []
envFrom: []

# --- The process

logLevel: info
# json or console. Default: json.
logEncoding: ""
# The limit on API calls. Defaults: 100 and 250.
kubeconfigQPS: ""
kubeconfigBurst: ""
# Added after all other arguments.
extraArgs: []

leaderElection:
  enabled: false
  # More than one needs the election.
  replicaCount: 1
  # The Lease's name. Default: flagger-leader-election.
  id: ""

# Refuses an invalid Canary when it is applied, and holds edits of the StatefulSets that Canaries name.
webhook:
  # Registering it takes cluster rights, so with auto it is left out when namespace is set.
  enabled: auto
  # With Fail, no Canary can be created or have its spec changed while serin is down.
  failurePolicy: Ignore
  # With Fail, the template and update strategy of such a StatefulSet cannot be changed while serin is down. With Ignore
  # they can, and the change may reach pods unanalysed.
  statefulSetFailurePolicy: Fail
  # With Fail, an edit that could cut an application's traffic, such as its Service's selector being applied again, is
  # refused while serin is down. With Ignore it is stored, and requests fail until serin is back.
  targetFailurePolicy: Fail
  timeoutSeconds: 5
  # Without cert-manager, serin issues and renews its own certificate.
  certManager:
    enabled: false
    # Such as {kind: ClusterIssuer, name: internal}. Default: a self-signed Issuer.
    issuerRef: {}

rbac:
  create: true
  # Kuma's TrafficRoutes and TrafficPermissions are in no namespace, so with namespace set they need a ClusterRole.
  # meshProvider: kuma implies it.
  kumaTrafficRoutes: false
serviceAccount:
  create: true
  # Default: the full name, or "default" if it is not created.
  name: ""
  annotations: {}

# --- The pod

resources:
  requests:
    cpu: 10m
    memory: 32Mi
  limits:
    cpu: 1000m
    memory: 512Mi
# On OpenShift, set context.runAsUser to null.
securityContext:
  enabled: true
  context:
    runAsNonRoot: true
    runAsUser: 10001
    readOnlyRootFilesystem: true
    allowPrivilegeEscalation: false
    capabilities:
      drop: [ALL]
    seccompProfile:
      type: RuntimeDefault
podPriorityClassName: ""
podDisruptionBudget:
  enabled: false
  minAvailable: 1
nodeSelector: {}
tolerations: []
topologySpreadConstraints: []
# A template.
affinity:
  podAntiAffinity:
    preferredDuringSchedulingIgnoredDuringExecution:
      - weight: 100
        podAffinityTerm:
          topologyKey: kubernetes.io/hostname
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: '{{ include "serin.name" . }}'
              app.kubernetes.io/instance: "{{ .Release.Name }}"
# The Deployment's.
annotations: {}
deploymentLabels: {}
podLabels: {}
podAnnotations:
  prometheus.io/scrape: "true"
  prometheus.io/port: "8080"
  appmesh.k8s.aws/sidecarInjectorWebhook: disabled
  linkerd.io/inject: enabled
additionalVolumes: []
additionalVolumeMounts: []

# --- Monitoring. Without honorLabels, a Canary's namespace is scraped as exported_namespace.

serviceMonitor:
  enabled: false
  # Default: the release's.
  namespace: ""
  labels: {}
  honorLabels: false
podMonitor:
  enabled: false
  # Default: the release's.
  namespace: ""
  interval: 15s
  additionalLabels: {}
  honorLabels: false

# Lets serin query Linkerd Viz's Prometheus.
linkerdAuthPolicy:
  create: false
  namespace: linkerd-viz
