# promtool test rules tests/alerts.yml. In each test, only the build at `bad` may alert.
rule_files: [../deploy/alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'wordqe_state{instance="bad", state="stalled"}', values: 0 1+0x10}
      - {series: 'wordqe_state{instance="brief", state="stalled"}', values: 0+0x3 1 1 0+0x5}
      - {series: 'wordqe_state{instance="bad", state="failed"}', values: 1x10}
      - {series: 'wordqe_state{instance="bad", state="interrupted"}', values: 0+0x10}
      - {series: 'wordqe_state{instance="brief", state="interrupted"}', values: 0+0x10}
      - {series: 'up{instance="bad", job="wordqe"}', values: 0+0x10}
      - {series: 'up{instance="brief", job="wordqe"}', values: 1x10}
    promql_expr_test:
      - expr: ALERTS{alertstate="firing"}
        eval_time: 5m
        exp_samples:
          - {value: 1, labels: 'ALERTS{alertname="WordqeStalled", alertstate="firing", instance="bad", severity="critical", state="stalled"}'}
          - {value: 1, labels: 'ALERTS{alertname="WordqeStopped", alertstate="firing", instance="bad", severity="critical"}'}
          - {value: 1, labels: 'ALERTS{alertname="WordqeUnwatched", alertstate="firing", instance="bad", severity="warning", job="wordqe"}'}

  - interval: 1m
    input_series:
      - {series: 'wordqe_state{instance="bad", state="complete"}', values: 0+0x60}
      - {series: 'wordqe_rows_finished{instance="bad", pair="always"}', values: 10000x60}
      - {series: 'wordqe_rows_kept{instance="bad", pair="always"}', values: 3000x60}
      - {series: 'wordqe_rows_finished{instance="bad", pair="lately"}', values: 1000000+1000x60}
      - {series: 'wordqe_rows_kept{instance="bad", pair="lately"}', values: 900000+100x60}
      - {series: 'wordqe_rows_finished{instance="bad", pair="sound"}', values: 0+1000x60}
      - {series: 'wordqe_rows_kept{instance="bad", pair="sound"}', values: 0+700x60}
      - {series: 'wordqe_rows_finished{instance="bad", pair="few"}', values: 10x60}
      - {series: 'wordqe_rows_kept{instance="bad", pair="few"}', values: 0+0x60}
      - {series: 'wordqe_state{instance="done", state="complete"}', values: 1x60}
      - {series: 'wordqe_rows_finished{instance="done", pair="always"}', values: 10000x60}
      - {series: 'wordqe_rows_kept{instance="done", pair="always"}', values: 3000x60}
    alert_rule_test:
      - alertname: WordqeRejectRate
        eval_time: 40m
        exp_alerts:
          - exp_labels: {instance: bad, pair: always, severity: warning}
            exp_annotations: {summary: 70% of the always rows are rejected.}
          - exp_labels: {instance: bad, pair: lately, severity: warning}
            exp_annotations: {summary: 90% of the lately rows are rejected.}

  - interval: 1m
    input_series:
      - {series: 'wordqe_state{instance="bad", state="complete"}', values: 0+0x20}
      - {series: 'wordqe_held_seconds{instance="bad", kind="gpu"}', values: 0+50x20}
      - {series: 'wordqe_projected_held_seconds{instance="bad", kind="gpu"}', values: 1500x20}
      - {series: 'wordqe_budget_seconds{instance="bad", kind="gpu"}', values: 1000x20}
      - {series: 'wordqe_state{instance="free", state="complete"}', values: 0+0x20}
      - {series: 'wordqe_held_seconds{instance="free", kind="gpu"}', values: 0+50x20}
      - {series: 'wordqe_projected_held_seconds{instance="free", kind="gpu"}', values: 1500x20}
      - {series: 'wordqe_budget_seconds{instance="free", kind="gpu"}', values: +Inf+0x20}
    alert_rule_test:
      - {alertname: WordqeBudgetNearlySpent, eval_time: 17m}
      - alertname: WordqeBudgetNearlySpent
        eval_time: 19m
        exp_alerts:
          - exp_labels: {instance: bad, kind: gpu, severity: warning}
            exp_annotations: {summary: 95% of the GPU-hour budget is spent.}
      - alertname: WordqeBudgetTooSmall
        eval_time: 16m
        exp_alerts:
          - exp_labels: {instance: bad, kind: gpu, severity: warning}
            exp_annotations: {summary: The build is on course to need 150% of its GPU-hour budget.}
