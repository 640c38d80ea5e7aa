# NAME and NAMESPACE are filled in for each app.
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: NAME
  namespace: NAMESPACE
  labels: { app: NAME, app.kubernetes.io/managed-by: gitops }
spec:
  scaleTargetRef: { apiVersion: apps/v1, kind: Deployment, name: NAME }
  minReplicas: 4
  maxReplicas: 12
  metrics:
    - type: Resource
      resource: { name: cpu, target: { type: Utilization, averageUtilization: 70 } }
