# A TrafficRoute in the mesh `shop`. A mesh that has any reaches only the services that they lead to, so it needs this
# one from * to *. Meshes made before Kuma 2.6 have it. A mesh with MeshServices needs provider kuma:meshhttproute.
apiVersion: kuma.io/v1alpha1
kind: TrafficRoute
mesh: shop
metadata:
  name: route-all-shop
spec:
  sources: [{ match: { kuma.io/service: "*" } }]
  destinations: [{ match: { kuma.io/service: "*" } }]
  conf:
    destination: { kuma.io/service: "*" }
---
apiVersion: flagger.app/v1beta1
kind: Canary
metadata:
  name: web
  annotations:
    kuma.io/mesh: shop
spec:
  provider: kuma
  targetRef: { apiVersion: apps/v1, kind: Deployment, name: web }
  service:
    port: 80
    targetPort: 9898
    appProtocol: http
  analysis:
    interval: 1m
    threshold: 3
    stepWeight: 20
    maxWeight: 60
    metrics:
      - name: request-success-rate
        thresholdRange: { min: 99 }
        compare: {}
