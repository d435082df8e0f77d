groups:
  - name: streamcp
    rules:
      - record: pipeline:streamcp_ready_partitions:sum
        expr: sum by (pipeline) (streamcp_partitions{state="ready"})

      # No `for`: the monitor has already weighed the evidence. A worker that restarts takes its incidents
      # out of sight, so the second half keeps the alert up while fewer partitions are ready than lately.
      - alert: StreamcpUnderCoverage
        expr: |
          sum by (pipeline) (streamcp_open_incidents{kind="under_coverage"}) > 0
          or (
            max by (pipeline) (ALERTS{alertname="StreamcpUnderCoverage", alertstate="firing"})
            and max_over_time(pipeline:streamcp_ready_partitions:sum[15m])
            unless pipeline:streamcp_ready_partitions:sum >= max_over_time(pipeline:streamcp_ready_partitions:sum[15m])
          )
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.pipeline }}: regions miss more often than promised"
          runbook: docs/runbook.md#streamcpundercoverage

      - alert: StreamcpDrift
        expr: |
          sum by (pipeline, kind) (
            streamcp_open_incidents{kind=~"scores_larger|bias|input_drift", severity="warning"}
          ) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pipeline }}: {{ $value }} open {{ $labels.kind }} incident(s)"
          runbook: docs/runbook.md#streamcpdrift

      # Outcomes settled by labels.default are no sign that labels come.
      # The last term spares a pipeline that still waits for its first label.
      - alert: StreamcpLabelsStopped
        expr: |
          sum by (pipeline) (increase(streamcp_labels_total[30m]))
            - sum by (pipeline) (increase(streamcp_buffer_events_total{what="defaulted"}[30m])) < 1
          and sum by (pipeline) (increase(streamcp_predictions_total[30m])) > 0
          and sum by (pipeline) (max_over_time(streamcp_labels_total[1d])) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pipeline }}: predictions go out, but no label has come for 30 minutes"
          runbook: docs/runbook.md#streamcplabelsstopped

      - alert: StreamcpLabelsUnmatched
        expr: sum by (pipeline) (streamcp_open_incidents{kind="labels_unmatched"}) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pipeline }}: many labels find no prediction"
          runbook: docs/runbook.md#streamcplabelsunmatched

      - alert: StreamcpMonitoringGap
        expr: sum by (pipeline) (streamcp_open_incidents{kind="monitoring_gap"}) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pipeline }}: much of the stream is not being judged"
          runbook: docs/runbook.md#streamcpmonitoringgap

      # The count keeps a stray record on a quiet stream from raising it.
      - alert: StreamcpRejections
        expr: |
          sum by (pipeline) (rate(streamcp_rejected_total[5m]))
            / sum by (pipeline) (rate(streamcp_records_total[5m])) > 0.01
          and sum by (pipeline) (increase(streamcp_rejected_total[5m])) >= 5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pipeline }}: {{ $value | humanizePercentage }} of records are rejected"
          runbook: docs/runbook.md#streamcprejections

      - alert: StreamcpWorkerStuck
        expr: max by (pipeline, instance) (streamcp_stalled_seconds) > 120
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.pipeline }}: {{ $labels.instance }} has work and makes no progress"
          runbook: docs/runbook.md#streamcpworkerstuck

      - alert: StreamcpWorkerDown
        expr: up == 0 and on (job, instance) last_over_time(streamcp_partitions[1h]) or up{job="streamcp"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} does not answer"
          runbook: docs/runbook.md#streamcpworkerdown

      # A stopped container leaves DNS, and then there is no `up` to be 0. The first half names a pipeline
      # seen within a day; the second covers workers that never started, or have been gone for longer.
      - alert: StreamcpNoWorker
        expr: |
          (max_over_time(pipeline:streamcp_ready_partitions:sum[1d]) unless pipeline:streamcp_ready_partitions:sum)
          or on () absent(streamcp_partitions)
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: 'No worker runs {{ or $labels.pipeline "any pipeline" }}'
          runbook: docs/runbook.md#streamcpnoworker
