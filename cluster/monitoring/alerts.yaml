groups:
  - name: modelyard
    rules:
      - alert: ModelyardUnreachable
        expr: up{job="modelyard"} == 0 or absent(up{job="modelyard"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: /metrics cannot be read. The cluster is down, or the scraper's key is wrong.

      - alert: ModelyardModelDown
        # Without `state`, so that a model that goes back to loading for a retry stays down.
        expr: |
          max by (model) (
            max_over_time(modelyard_model_state{state=~"failed|unschedulable"}[2m])
          ) unless on (model) modelyard_model_state{state=~"ready|sleeping"}
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.model }} cannot load or be scheduled. /v1/status gives the cause."

      - alert: ModelyardModelSlowToStart
        expr: max by (model) (modelyard_model_state{state=~"starting|loading"})
        for: 20m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.model }} has been starting for 20 minutes."

      - alert: ModelyardChangeFailed
        expr: max by (model) (modelyard_change_state{state=~"failed|unschedulable"})
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.model }} answers by its old config. /v1/status gives the cause."

      - alert: ModelyardServerErrors
        # Requests without a model are all refusals, so their ratio says nothing.
        expr: |
          sum by (model) (rate(modelyard_errors_total{model!="",
            kind=~"InferenceFailed|ModelUnavailable|DeadlineExceeded|InternalError"}[5m]))
          / sum by (model) (rate(modelyard_requests_total[5m])) > 0.01
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.model }} fails over 1% of requests through no fault of theirs."

      - alert: ModelyardOverloaded
        expr: |
          sum by (model) (rate(modelyard_errors_total{kind="Overloaded"}[5m]))
          / sum by (model) (rate(modelyard_requests_total[5m])) > 0.01
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.model }} refuses over 1% of requests. Raise its max_replicas."

      - alert: ModelyardLongQueue
        expr: |
          histogram_quantile(0.95,
            sum by (model, le) (rate(modelyard_queue_seconds_bucket[5m]))) > 2.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "One request in 20 to {{ $labels.model }} waits over 2.5 s in a replica."

      - alert: ModelyardReplicasKeepDying
        # One death keeps this true for 5 minutes, which is not long enough to fire.
        expr: sum by (model) (rate(modelyard_retries_total[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Replicas of {{ $labels.model }} keep dying with requests in flight."
