global:
  scrape_interval: 500ms
  scrape_timeout: 500ms
  evaluation_interval: 5s
rule_files: [../../config/monitoring/alerts.yaml]
scrape_configs:
  # Only an operator that has the cluster to itself listens there. A monitor adds the label.
  - job_name: serin
    static_configs:
      - { targets: ["127.0.0.1:8080"], labels: { namespace: serin-system } }
  - job_name: traefik
    static_configs:
      - targets: ["127.0.0.1:8082"]
  # Only the tests of a real Skipper listen there.
  - job_name: skipper
    static_configs:
      - targets: ["127.0.0.1:9911", "127.0.0.1:9912", "127.0.0.1:9913"]
  # The node serves every pod's series, already labelled. Prometheus's own pod discovery takes up
  # to ten seconds to notice a pod, which is longer than a whole release here.
  - job_name: pods
    static_configs:
      - targets: ["127.0.0.1:9100"]
