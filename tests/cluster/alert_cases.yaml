# For `promtool test rules`. Each case has a model that must alert and one that must not.
rule_files: [../../cluster/monitoring/alerts.yaml]
evaluation_interval: 1m
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="modelyard"}', values: 1 0 1 1 0 0 0}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 2m, exp_samples: []}
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 6m
        exp_samples: [{labels: '{alertname="ModelyardUnreachable"}', value: 1}]

  - interval: 1m
    input_series:
      - {series: 'up{job="modelyard"}', values: 1x30}
      - {series: 'modelyard_model_state{model="asleep", state="sleeping"}', values: 1x30}
      - {series: 'modelyard_model_state{model="stuck", state="loading"}', values: 1x30}
      - {series: 'modelyard_model_state{model="no-room", state="unschedulable"}', values: 1x30}
      - {series: 'modelyard_model_state{model="retrying", state="failed"}', values: 1x19 stale 1x9}
      - {series: 'modelyard_model_state{model="retrying", state="loading"}', values: _x20 1 stale}
      - {series: 'modelyard_model_state{model="mended", state="failed"}', values: 1x24 stale}
      - {series: 'modelyard_model_state{model="mended", state="ready"}', values: _x25 1x5}
      - {series: 'modelyard_change_state{model="mistyped", state="failed"}', values: 1x30}
      - {series: 'modelyard_change_state{model="large", state="loading"}', values: 1x30}

      - {series: 'modelyard_requests_total{model="broken", replica="a"}', values: 0+100x30}
      - {series: 'modelyard_errors_total{model="broken", kind="InferenceFailed"}', values: 0+2x30}
      - {series: 'modelyard_requests_total{model="misused", replica="a"}', values: 0+100x30}
      - {series: 'modelyard_errors_total{model="misused", kind="InvalidRequest"}', values: 0+90x30}
      - {series: 'modelyard_requests_total{model="full", replica="a"}', values: 0+100x30}
      - {series: 'modelyard_errors_total{model="full", kind="Overloaded"}', values: 0+20x30}
      - {series: 'modelyard_requests_total{operation="pipeline"}', values: 0+1x30}
      - {series: 'modelyard_errors_total{kind="DeadlineExceeded"}', values: 0+1x30}
      # 1.5% of one ingress replica's requests, but under 1% of the model's.
      - {series: 'modelyard_requests_total{model="fine", replica="a"}', values: 0+200x30}
      - {series: 'modelyard_requests_total{model="fine", replica="b"}', values: 0+200x30}
      - {series: 'modelyard_errors_total{model="fine", kind="InternalError"}', values: 0+3x30}
      - {series: 'modelyard_errors_total{model="fine", kind="Overloaded"}', values: 0+3x30}

      - {series: 'modelyard_queue_seconds_bucket{model="slow", le="2.5"}', values: 0+90x30}
      - {series: 'modelyard_queue_seconds_bucket{model="slow", le="5.0"}', values: 0+100x30}
      - {series: 'modelyard_queue_seconds_bucket{model="slow", le="+Inf"}', values: 0+100x30}
      - {series: 'modelyard_queue_seconds_bucket{model="fine", le="2.5"}', values: 0+99x30}
      - {series: 'modelyard_queue_seconds_bucket{model="fine", le="5.0"}', values: 0+100x30}
      - {series: 'modelyard_queue_seconds_bucket{model="fine", le="+Inf"}', values: 0+100x30}

      - {series: 'modelyard_retries_total{model="crashing"}', values: 0+1x30}
      - {series: 'modelyard_retries_total{model="fine"}', values: 0x22 40x7}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 4m, exp_samples: []}
      - expr: count by (alertname, model) (ALERTS{alertstate="firing"})
        eval_time: 25m
        exp_samples:
          - {labels: '{alertname="ModelyardModelDown", model="no-room"}', value: 1}
          - {labels: '{alertname="ModelyardModelDown", model="retrying"}', value: 1}
          - {labels: '{alertname="ModelyardModelSlowToStart", model="stuck"}', value: 1}
          - {labels: '{alertname="ModelyardChangeFailed", model="mistyped"}', value: 1}
          - {labels: '{alertname="ModelyardServerErrors", model="broken"}', value: 1}
          - {labels: '{alertname="ModelyardOverloaded", model="full"}', value: 1}
          - {labels: '{alertname="ModelyardLongQueue", model="slow"}', value: 1}
          - {labels: '{alertname="ModelyardReplicasKeepDying", model="crashing"}', value: 1}
