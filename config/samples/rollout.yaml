# The Canaries api and web, released as one: web starts once api has passed, and neither is promoted alone.
apiVersion: serin.dev/v1alpha1
kind: Rollout
metadata:
  name: shop
spec:
  waves:
    - canaries: [api]
    - canaries: [web]
