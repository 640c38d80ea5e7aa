# serin points this Service at the primary's pods, or creates it if it is missing.
apiVersion: v1
kind: Service
metadata:
  name: web
spec:
  selector:
    app: web
  ports:
    - name: http
      port: 80
      targetPort: 9898
