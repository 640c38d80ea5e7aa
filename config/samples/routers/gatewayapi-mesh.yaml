# An HTTPRoute on the main Service, as Linkerd and other meshes read it.
apiVersion: flagger.app/v1beta1
kind: Canary
metadata:
  name: web
spec:
  provider: gatewayapi:v1beta1
  targetRef: { apiVersion: apps/v1, kind: Deployment, name: web }
  service:
    port: 80
    targetPort: 9898
    gatewayRefs:
      - { group: "", kind: Service, name: web, port: 80 }
  analysis:
    interval: 1m
    threshold: 3
    stepWeight: 20
    maxWeight: 60
    metrics:
      - name: request-success-rate
        thresholdRange: { min: 99 }
        compare: {}
