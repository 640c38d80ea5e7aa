# NAME and NAMESPACE are filled in for each app.
apiVersion: v1
kind: ConfigMap
metadata:
  name: NAME
  namespace: NAMESPACE
  labels: { app: NAME, app.kubernetes.io/managed-by: gitops }
data:
  FEATURES: search,recommendations,gift-cards
  PAYMENTS_URL: http://payments.NAMESPACE.svc.cluster.local
  REQUEST_TIMEOUT: 5s
