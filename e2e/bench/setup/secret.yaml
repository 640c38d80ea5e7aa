# NAME and NAMESPACE are filled in for each app.
apiVersion: v1
kind: Secret
metadata:
  name: NAME
  namespace: NAMESPACE
  labels: { app: NAME, app.kubernetes.io/managed-by: gitops }
stringData:
  DATABASE_PASSWORD: password-of-NAME
  API_TOKEN: token-of-NAME
