global:
  scrape_interval: 15s
  evaluation_interval: 15s
rule_files: [alerts.yaml]
scrape_configs:
  # One target, the Service: any ingress answers for the whole cluster, so a target for each pod
  # would count everything several times.
  - job_name: modelyard
    authorization: {credentials_file: /etc/prometheus/secrets/modelyard/key}
    static_configs:
      - targets: [modelyard-serve-svc:8000]
