# List this folder under `components`, beside Argo CD's own manifests. See docs/gitops.md.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - path: argocd-cm.yaml
    target: { kind: ConfigMap, name: argocd-cm }
