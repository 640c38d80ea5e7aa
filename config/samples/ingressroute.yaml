apiVersion: traefik.io/v1alpha1
kind: IngressRoute
metadata:
  name: web
spec:
  routes:
    - kind: Rule
      match: Host(`web.localhost`)
      services:
        # serin generates this TraefikService and moves its weights.
        - kind: TraefikService
          name: web
