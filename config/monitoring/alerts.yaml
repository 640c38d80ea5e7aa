# Prometheus rules. Without honorLabels, a Canary's namespace is in exported_namespace.
groups:
  - name: serin
    rules:
      - alert: SerinIsDown
        expr: absent(flagger_info)
        for: 10m
        labels: { severity: critical }
        annotations:
          summary: No serin is being scraped. Releases stay where they are, and none is rolled back.
      - alert: SerinHasNoLeader
        expr: max by (job, namespace) (serin_leader) == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: serin runs, but no copy holds the Lease. Releases stay where they are, and none is rolled back.
      - alert: SerinCannotWatch
        expr: min by (job, namespace, resource) (serin_watch_healthy) == 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: serin cannot list or watch {{ $labels.resource }}, and may be missing changes. Its log has the cause.
      - alert: SerinCallsAreFailing
        expr: sum by (job) (rate(serin_errors_total{class="retriable"}[5m])) > 0.01
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: serin's calls to the API server keep failing, which holds releases. Its log has the cause.
      - alert: CanaryIsBlocked
        expr: max by (namespace, exported_namespace, name) (serin_canary_blocked) == 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Canary {{ $labels.name }} in {{ or $labels.exported_namespace $labels.namespace }} needs a person. Its status says why.
      - alert: CanaryWasRolledBack
        expr: max by (namespace, exported_namespace, name) (flagger_canary_status) == 2
        labels: { severity: warning }
        annotations:
          summary: The last release of {{ $labels.name }} in {{ or $labels.exported_namespace $labels.namespace }} failed.
      - alert: CanaryIsSlow
        expr: max by (namespace, exported_namespace, name) (flagger_canary_status) == 0
        for: 3h
        labels: { severity: info }
        annotations:
          summary: A release of {{ $labels.name }} in {{ or $labels.exported_namespace $labels.namespace }} has run for three hours.
      - alert: CanaryRunsOldConfig
        expr: max by (namespace, exported_namespace, name) (serin_canary_stale_configs) > 0
        for: 6h
        labels: { severity: info }
        annotations:
          summary: The primary of {{ $labels.name }} in {{ or $labels.exported_namespace $labels.namespace }} has an older copy of a ConfigMap or Secret.
      - alert: RolloutIsBlocked
        expr: max by (namespace, exported_namespace, name) (serin_rollout_blocked) == 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Rollout {{ $labels.name }} in {{ or $labels.exported_namespace $labels.namespace }} holds its members, and needs a person.
      - alert: ReleasesAreFrozen
        expr: max by (namespace, exported_namespace) (serin_namespace_frozen) == 1
        for: 24h
        labels: { severity: info }
        annotations:
          summary: Releases in {{ or $labels.exported_namespace $labels.namespace }} have been frozen for a day.
