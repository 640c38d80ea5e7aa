{{/* What serin does in the namespaces that it watches. docs/operations.md says what each rule is for. */}}
{{- define "serin.rules" -}}
{{- $manage := "[get, list, watch, create, patch, delete]" }}
{{- range list
  (list "flagger.app" "canaries" "[get, list, watch, patch]")
  (list "flagger.app" "canaries/status, canaries/finalizers" "[update]")
  (list "flagger.app" "metrictemplates, alertproviders" "[get, list]")
  (list "serin.dev" "rollouts" "[get, list, watch, patch]")
  (list "serin.dev" "rollouts/status" "[update]")
  (list "serin.dev" "freezes" "[list, watch]")
  (list "" "services, configmaps, secrets" $manage)
  (list "" "namespaces" "[watch]")
  (list "" "events" "[create, list]")
  (list "" "pods" "[list, delete]")
  (list "" "pods/eviction" "[create]")
  (list "apps" "deployments, daemonsets" $manage)
  (list "apps" "statefulsets" "[get, list, watch, patch]")
  (list "apps" "replicasets" "[list]")
  (list "apps" "controllerrevisions" "[get, list, create, patch, delete]")
  (list "autoscaling" "horizontalpodautoscalers" $manage)
  (list "batch" "cronjobs" "[get, list, watch]")
  (list "batch" "jobs" "[get, list, watch, create, delete]")
  (list "policy" "poddisruptionbudgets" $manage)
  (list "networking.k8s.io" "networkpolicies" $manage)
  (list "cilium.io" "ciliumnetworkpolicies" $manage)
  (list "monitoring.coreos.com" "podmonitors" $manage)
  (list "security.istio.io" "authorizationpolicies, peerauthentications, requestauthentications" $manage)
  (list "networking.istio.io" "sidecars, envoyfilters, proxyconfigs" $manage)
  (list "extensions.istio.io" "wasmplugins" $manage)
  (list "telemetry.istio.io" "telemetries" $manage)
  (list "policy.linkerd.io" "servers, serverauthorizations, authorizationpolicies, httproutes, httplocalratelimitpolicies" $manage)
  (list "networking.k8s.io" "ingresses" $manage)
  (list "zalando.org" "routegroups" "[list, watch]")
  (list "keda.sh" "scaledobjects" $manage)
  (list "keda.sh" "scaledobjects/status" "[update]")
  (list "apisix.apache.org" "apisixroutes, apisixupstreams" $manage)
  (list "appmesh.k8s.aws" "virtualnodes, virtualrouters, virtualservices" $manage)
  (list "gateway.networking.k8s.io" "httproutes, grpcroutes, backendtlspolicies" $manage)
  (list "gateway.networking.x-k8s.io" "xbackendtrafficpolicies" $manage)
  (list "gateway.k8s.aws" "targetgroupconfigurations" $manage)
  (list "gateway.kgateway.dev" "backendconfigpolicies" $manage)
  (list "networking.gke.io" "gcpbackendpolicies, gcpsessionaffinitypolicies, gcptrafficdistributionpolicies, healthcheckpolicies" $manage)
  (list "gateway.solo.io" "routetables" $manage)
  (list "gloo.solo.io" "upstreams" $manage)
  (list "kuma.io" "meshhttproutes" $manage)
  (list "kuma.io" "meshtrafficpermissions, meshtlses, meshratelimits, meshcircuitbreakers" "[list, watch]")
  (list "networking.istio.io" "virtualservices, destinationrules" $manage)
  (list "projectcontour.io" "httpproxies" $manage)
  (list "serving.knative.dev" "services" "[get, list, watch, patch]")
  (list "serving.knative.dev" "revisions" "[get, list, watch]")
  (list "split.smi-spec.io" "trafficsplits" $manage)
  (list "traefik.io" "traefikservices" $manage)
  (list "metrics.keptn.sh" "keptnmetrics" "[get]")
  (list "metrics.keptn.sh" "analyses" "[get, create, delete]")
  (list "external.metrics.k8s.io" `"*"` "[list]") }}
- { apiGroups: [{{ first . | quote }}], resources: [{{ index . 1 }}], verbs: {{ last . }} }
{{- end }}
{{- end }}

{{/* A role and its binding. Takes the root, a name, a namespace or "", the rules, and a ServiceAccount's name. */}}
{{- define "serin.grant" }}
{{- $kind := index . 2 | empty | ternary "ClusterRole" "Role" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
{{ include "serin.metadata" . }}
rules:
  {{- index . 3 | trim | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
{{ include "serin.metadata" . }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ index . 1 | quote }}
subjects:
  - kind: ServiceAccount
    name: {{ last . | quote }}
    namespace: {{ (first .).Release.Namespace | quote }}
{{- end }}
