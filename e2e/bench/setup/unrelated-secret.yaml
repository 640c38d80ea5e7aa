# As Helm stores a release, but smaller. NAME, NAMESPACE and CONTENT are filled in.
apiVersion: v1
kind: Secret
metadata:
  name: sh.helm.release.v1.NAME.v1
  namespace: NAMESPACE
  labels: { name: NAME, owner: helm, status: superseded, version: "1" }
type: helm.sh/release.v1
stringData:
  release: CONTENT
