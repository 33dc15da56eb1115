# prometheus --config.file=deploy/prometheus.yml
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  # One target for each `wordqe dashboard`.
  - job_name: wordqe
    static_configs:
      - targets: ["127.0.0.1:8350"]
