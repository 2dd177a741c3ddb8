# Scrapes gpu-runner on this machine. docs/monitoring.md shows how to scrape other nodes.
rule_files:
  - alerts.yml

scrape_configs:
  - job_name: gpu-runner
    scrape_interval: 15s
    static_configs:
      - targets: ["127.0.0.1:9780"]
