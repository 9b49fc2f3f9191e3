global:
  scrape_interval: 10s

scrape_configs:
  - job_name: driftgate-workers
    dns_sd_configs:
      - {names: [worker], type: A, port: 9470}
  - job_name: driftgate-monitor
    authorization: {credentials_file: /run/secrets/page-token}
    static_configs:
      - targets: ["monitor:8470"]
