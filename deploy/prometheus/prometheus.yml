global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  # The alerts expect this job name.
  - job_name: stlwatch
    dns_sd_configs:
      - names: [stlwatch]
        type: A
        port: 8000
        refresh_interval: 15s
