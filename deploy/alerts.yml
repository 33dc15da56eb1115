groups:
  - name: wordqe
    rules:
      - alert: WordqeStalled
        expr: wordqe_state{state="stalled"} == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The build at {{ $labels.instance }} is getting no further."

      - alert: WordqeStopped
        expr: sum without (state) (wordqe_state{state=~"interrupted|failed"}) == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The build at {{ $labels.instance }} has stopped before its end."

      # Over all of a pair's rows, or over the last half hour's, where a bad input comes late.
      - alert: WordqeRejectRate
        expr: |
          (
            1 - wordqe_rows_kept / (wordqe_rows_finished >= 1000) > 0.5
            or
            1 - delta(wordqe_rows_kept[30m]) / (delta(wordqe_rows_finished[30m]) >= 1000) > 0.5
          )
          and ignoring (pair, state) wordqe_state{state="complete"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the {{ $labels.pair }} rows are rejected."

      - alert: WordqeBudgetNearlySpent
        expr: |
          wordqe_held_seconds / wordqe_budget_seconds > 0.9
          and ignoring (kind, state) wordqe_state{state="complete"} == 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the GPU-hour budget is spent."

      - alert: WordqeBudgetTooSmall
        expr: |
          wordqe_projected_held_seconds / wordqe_budget_seconds > 1
          and ignoring (kind, state) wordqe_state{state="complete"} == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The build is on course to need {{ $value | humanizePercentage }} of its GPU-hour budget."

      # Without metrics, none of the above can fire.
      - alert: WordqeUnwatched
        expr: up{job="wordqe"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The dashboard at {{ $labels.instance }} has stopped, or can't read the build's folder."
