# What the operator may do. Each process has a user of its own in the group `serin`.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: serin
rules:
  - apiGroups: [flagger.app]
    resources: [canaries, metrictemplates, alertproviders]
    verbs: [get, list, watch]
  - apiGroups: [flagger.app]
    resources: [canaries/status, canaries/finalizers]
    verbs: [get, update, patch]
  - apiGroups: [apps]
    resources: [deployments, controllerrevisions]
    verbs: &all [get, list, watch, create, update, patch, delete]
  - apiGroups: [""]
    resources: [services]
    verbs: *all
  - apiGroups: [traefik.io]
    resources: [traefikservices]
    verbs: *all
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: serin
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: serin }
subjects:
  - { apiGroup: rbac.authorization.k8s.io, kind: Group, name: serin }
