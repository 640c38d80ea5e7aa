# NAME, NAMESPACE and INTERVAL are filled in for each app.
apiVersion: flagger.app/v1beta1
kind: Canary
metadata:
  name: NAME
  namespace: NAMESPACE
spec:
  provider: traefik
  targetRef: { apiVersion: apps/v1, kind: Deployment, name: NAME }
  autoscalerRef: { apiVersion: autoscaling/v2, kind: HorizontalPodAutoscaler, name: NAME }
  service: { port: 80, targetPort: 8080 }
  analysis:
    interval: INTERVAL
    stepWeight: 10
    maxWeight: 50
    threshold: 5
    metrics:
      - { name: request-success-rate, interval: INTERVAL, thresholdRange: { min: 99 } }
      - { name: request-duration, interval: INTERVAL, thresholdRange: { max: 500 } }
