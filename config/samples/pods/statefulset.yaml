apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: web
spec:
  replicas: 4
  serviceName: web
  selector:
    matchLabels:
      app: web
  template:
    metadata:
      labels:
        app: web
    spec:
      containers:
        - name: web
          # Only the playground's node knows this image. Elsewhere, use your own.
          image: demo:v1
          readinessProbe:
            tcpSocket:
              port: 9898
          volumeMounts:
            - name: data
              mountPath: /data
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests:
            storage: 1Gi
---
apiVersion: flagger.app/v1beta1
kind: Canary
metadata:
  name: web
spec:
  targetRef:
    apiVersion: apps/v1
    kind: StatefulSet
    name: web
  analysis:
    interval: 1m
    # One pod, then two, and then the rest.
    stepWeights: [25, 50]
    threshold: 3
