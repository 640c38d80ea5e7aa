# What the operator may do. Each process has a user of its own in the group `serin`.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: serin
rules:
  - apiGroups: [flagger.app]
    resources: [canaries]
    verbs: [get, list, watch, patch]
  - apiGroups: [flagger.app]
    resources: [canaries/status, canaries/finalizers]
    verbs: [update]
  - apiGroups: [flagger.app]
    resources: [metrictemplates, alertproviders]
    verbs: [list]
  - apiGroups: [apps]
    resources: [deployments, daemonsets, controllerrevisions]
    verbs: &manage [get, list, watch, create, patch, delete]
  - apiGroups: [""]
    resources: [services, configmaps, secrets]
    verbs: *manage
  - apiGroups: [autoscaling]
    resources: [horizontalpodautoscalers]
    verbs: *manage
  - apiGroups: [keda.sh]
    resources: [scaledobjects]
    verbs: *manage
  - apiGroups: [traefik.io]
    resources: [traefikservices]
    verbs: *manage
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, create, patch]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list]
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    verbs: [list]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: serin
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: serin }
subjects:
  - { apiGroup: rbac.authorization.k8s.io, kind: Group, name: serin }
