# A small app behind Traefik, released by serin. `make playground` starts with it.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - deployment.yaml
  - service.yaml
  - ingressroute.yaml
  - canary.yaml
