rule_files: [rules.yml]
evaluation_interval: 1m

tests:
  - name: under-coverage follows the incident
    interval: 1m
    input_series:
      - series: 'streamcp_open_incidents{pipeline="fares", instance="a", kind="under_coverage", severity="critical"}'
        values: 0 0 1 1 0 0
      - series: 'streamcp_open_incidents{pipeline="fares", instance="a", kind="bias", severity="warning"}'
        values: 1x5
      - series: 'streamcp_partitions{pipeline="fares", instance="a", state="ready"}'
        values: 3x5
    alert_rule_test:
      - {eval_time: 1m, alertname: StreamcpUnderCoverage, exp_alerts: []}
      - eval_time: 2m
        alertname: StreamcpUnderCoverage
        exp_alerts:
          - exp_labels: {pipeline: fares, severity: critical}
            exp_annotations:
              summary: "fares: regions miss more often than promised"
              runbook: docs/runbook.md#streamcpundercoverage
      - {eval_time: 4m, alertname: StreamcpUnderCoverage, exp_alerts: []}

  - name: a restart does not resolve under-coverage
    interval: 1m
    input_series:
      - series: 'streamcp_open_incidents{pipeline="fares", instance="a", kind="under_coverage", severity="critical"}'
        values: 1 1 stale _ 0 0 1 0
      - series: 'streamcp_partitions{pipeline="fares", instance="a", state="ready"}'
        values: 3 3 stale _ 0 1 3 3
    alert_rule_test:
      - eval_time: 3m
        alertname: StreamcpUnderCoverage
        exp_alerts:
          - exp_labels: {pipeline: fares, severity: critical}
            exp_annotations:
              summary: "fares: regions miss more often than promised"
              runbook: docs/runbook.md#streamcpundercoverage
      - eval_time: 5m
        alertname: StreamcpUnderCoverage
        exp_alerts:
          - exp_labels: {pipeline: fares, severity: critical}
            exp_annotations:
              summary: "fares: regions miss more often than promised"
              runbook: docs/runbook.md#streamcpundercoverage
      - {eval_time: 7m, alertname: StreamcpUnderCoverage, exp_alerts: []}

  - name: a restart does not bring back a closed incident
    interval: 1m
    input_series:
      - series: 'streamcp_open_incidents{pipeline="fares", instance="a", kind="under_coverage", severity="critical"}'
        values: 1 0 stale _ 0
      - series: 'streamcp_partitions{pipeline="fares", instance="a", state="ready"}'
        values: 3 3 stale _ 0
    alert_rule_test:
      - {eval_time: 3m, alertname: StreamcpUnderCoverage, exp_alerts: []}
      - {eval_time: 4m, alertname: StreamcpUnderCoverage, exp_alerts: []}

  - name: drift adds up the workers, and leaves out mere information
    interval: 1m
    input_series:
      - series: 'streamcp_open_incidents{pipeline="fares", instance="a", kind="input_drift", severity="warning"}'
        values: 0 1 0
      - series: 'streamcp_open_incidents{pipeline="fares", instance="b", kind="input_drift", severity="warning"}'
        values: 0 2 0
      - series: 'streamcp_open_incidents{pipeline="fares", instance="a", kind="bias", severity="info"}'
        values: 1x2
    alert_rule_test:
      - {eval_time: 0m, alertname: StreamcpDrift, exp_alerts: []}
      - eval_time: 1m
        alertname: StreamcpDrift
        exp_alerts:
          - exp_labels: {pipeline: fares, severity: warning, kind: input_drift}
            exp_annotations:
              summary: "fares: 3 open input_drift incident(s)"
              runbook: docs/runbook.md#streamcpdrift
      - {eval_time: 2m, alertname: StreamcpDrift, exp_alerts: []}

  - name: labels stop and come back
    interval: 1m
    input_series:
      - series: 'streamcp_predictions_total{pipeline="fares", instance="a"}'
        values: 0+60x70
      - series: 'streamcp_labels_total{pipeline="fares", instance="a"}'
        values: 0+60x10 600x49 660+60x9
      - series: 'streamcp_buffer_events_total{pipeline="fares", instance="a", what="defaulted"}'
        values: 0x70
    alert_rule_test:
      - {eval_time: 30m, alertname: StreamcpLabelsStopped, exp_alerts: []}
      - eval_time: 50m
        alertname: StreamcpLabelsStopped
        exp_alerts:
          - exp_labels: {pipeline: fares, severity: warning}
            exp_annotations:
              summary: "fares: predictions go out, but no label has come for 30 minutes"
              runbook: docs/runbook.md#streamcplabelsstopped
      - {eval_time: 65m, alertname: StreamcpLabelsStopped, exp_alerts: []}

  - name: default labels do not hide that labels have stopped
    interval: 1m
    input_series:
      - series: 'streamcp_predictions_total{pipeline="fares", instance="a"}'
        values: 0+60x70
      - series: 'streamcp_labels_total{pipeline="fares", instance="a"}'
        values: 0+60x70
      - series: 'streamcp_buffer_events_total{pipeline="fares", instance="a", what="defaulted"}'
        values: 0x10 60+60x59
    alert_rule_test:
      - {eval_time: 30m, alertname: StreamcpLabelsStopped, exp_alerts: []}
      - eval_time: 50m
        alertname: StreamcpLabelsStopped
        exp_alerts:
          - exp_labels: {pipeline: fares, severity: warning}
            exp_annotations:
              summary: "fares: predictions go out, but no label has come for 30 minutes"
              runbook: docs/runbook.md#streamcplabelsstopped

  - name: an idle stream owes no labels
    interval: 1m
    input_series:
      - series: 'streamcp_predictions_total{pipeline="fares", instance="a"}'
        values: 0+60x10 600x59
      - series: 'streamcp_labels_total{pipeline="fares", instance="a"}'
        values: 0+60x10 600x59
      - series: 'streamcp_buffer_events_total{pipeline="fares", instance="a", what="defaulted"}'
        values: 0x70
    alert_rule_test:
      - {eval_time: 50m, alertname: StreamcpLabelsStopped, exp_alerts: []}

  - name: a new pipeline may wait for its first label
    interval: 1m
    input_series:
      - series: 'streamcp_predictions_total{pipeline="fares", instance="a"}'
        values: 0+60x70
      - series: 'streamcp_labels_total{pipeline="fares", instance="a"}'
        values: 0x70
      - series: 'streamcp_buffer_events_total{pipeline="fares", instance="a", what="defaulted"}'
        values: 0x70
    alert_rule_test:
      - {eval_time: 50m, alertname: StreamcpLabelsStopped, exp_alerts: []}

  - name: unmatched labels follow the incident
    interval: 1m
    input_series:
      - series: 'streamcp_open_incidents{pipeline="fares", instance="a", kind="labels_unmatched", severity="warning"}'
        values: 0 1 0
    alert_rule_test:
      - {eval_time: 0m, alertname: StreamcpLabelsUnmatched, exp_alerts: []}
      - eval_time: 1m
        alertname: StreamcpLabelsUnmatched
        exp_alerts:
          - exp_labels: {pipeline: fares, severity: warning}
            exp_annotations:
              summary: "fares: many labels find no prediction"
              runbook: docs/runbook.md#streamcplabelsunmatched
      - {eval_time: 2m, alertname: StreamcpLabelsUnmatched, exp_alerts: []}

  - name: a monitoring gap follows the incident
    interval: 1m
    input_series:
      - series: 'streamcp_open_incidents{pipeline="fares", instance="a", kind="monitoring_gap", severity="warning"}'
        values: 0 1 0
    alert_rule_test:
      - {eval_time: 0m, alertname: StreamcpMonitoringGap, exp_alerts: []}
      - eval_time: 1m
        alertname: StreamcpMonitoringGap
        exp_alerts:
          - exp_labels: {pipeline: fares, severity: warning}
            exp_annotations:
              summary: "fares: much of the stream is not being judged"
              runbook: docs/runbook.md#streamcpmonitoringgap
      - {eval_time: 2m, alertname: StreamcpMonitoringGap, exp_alerts: []}

  - name: lasting rejections add up over reasons
    interval: 1m
    input_series:
      - series: 'streamcp_records_total{pipeline="fares", instance="a"}'
        values: 0+1000x30
      - series: 'streamcp_rejected_total{pipeline="fares", instance="a", reason="duplicate"}'
        values: 0+10x30
      - series: 'streamcp_rejected_total{pipeline="fares", instance="a", reason="invalid_json"}'
        values: 0+40x30
    alert_rule_test:
      - {eval_time: 5m, alertname: StreamcpRejections, exp_alerts: []}
      - eval_time: 20m
        alertname: StreamcpRejections
        exp_alerts:
          - exp_labels: {pipeline: fares, severity: warning}
            exp_annotations:
              summary: "fares: 5% of records are rejected"
              runbook: docs/runbook.md#streamcprejections

  - name: a small share of rejections is quiet
    interval: 1m
    input_series:
      - series: 'streamcp_records_total{pipeline="fares", instance="a"}'
        values: 0+1000x30
      - series: 'streamcp_rejected_total{pipeline="fares", instance="a", reason="duplicate"}'
        values: 0+5x30
    alert_rule_test:
      - {eval_time: 20m, alertname: StreamcpRejections, exp_alerts: []}

  - name: one burst of rejections is quiet
    interval: 1m
    input_series:
      - series: 'streamcp_records_total{pipeline="fares", instance="a"}'
        values: 0+1000x30
      - series: 'streamcp_rejected_total{pipeline="fares", instance="a", reason="duplicate"}'
        values: 0x5 900x24
    alert_rule_test:
      - {eval_time: 9m, alertname: StreamcpRejections, exp_alerts: []}
      - {eval_time: 17m, alertname: StreamcpRejections, exp_alerts: []}

  - name: only the worker that stays stalled is stuck
    interval: 1m
    input_series:
      - series: 'streamcp_stalled_seconds{pipeline="fares", instance="a"}'
        values: 0+60x5 0
      - series: 'streamcp_stalled_seconds{pipeline="fares", instance="b"}'
        values: 0 30 90 150 0 0 0
    alert_rule_test:
      - {eval_time: 3m, alertname: StreamcpWorkerStuck, exp_alerts: []}
      - eval_time: 4m
        alertname: StreamcpWorkerStuck
        exp_alerts:
          - exp_labels: {pipeline: fares, severity: critical, instance: a}
            exp_annotations:
              summary: "fares: a has work and makes no progress"
              runbook: docs/runbook.md#streamcpworkerstuck
      - {eval_time: 6m, alertname: StreamcpWorkerStuck, exp_alerts: []}

  - name: one worker of two is down
    interval: 1m
    input_series:
      - series: 'up{job="streamcp", instance="a"}'
        values: 1 0x9
      - series: 'up{job="streamcp", instance="b"}'
        values: 1x10
      - series: 'up{job="other", instance="c"}'
        values: 0x10
    alert_rule_test:
      - {eval_time: 3m, alertname: StreamcpWorkerDown, exp_alerts: []}
      - eval_time: 7m
        alertname: StreamcpWorkerDown
        exp_alerts:
          - exp_labels: {job: streamcp, instance: a, severity: warning}
            exp_annotations:
              summary: "a does not answer"
              runbook: docs/runbook.md#streamcpworkerdown

  - name: a pipeline loses its last worker while another runs
    interval: 1m
    input_series:
      - series: 'up{job="streamcp", instance="a"}'
        values: 1 1 stale
      - series: 'streamcp_partitions{pipeline="fares", instance="a", state="ready"}'
        values: 3 3 stale
      - series: 'up{job="streamcp", instance="b"}'
        values: 1x10
      - series: 'streamcp_partitions{pipeline="fraud", instance="b", state="ready"}'
        values: 3x10
    alert_rule_test:
      - {eval_time: 3m, alertname: StreamcpNoWorker, exp_alerts: []}
      - eval_time: 6m
        alertname: StreamcpNoWorker
        exp_alerts:
          - exp_labels: {pipeline: fares, severity: critical}
            exp_annotations:
              summary: "No worker runs fares"
              runbook: docs/runbook.md#streamcpnoworker

  - name: the scrape job may have any name
    interval: 1m
    input_series:
      - series: 'up{job="pods", instance="a"}'
        values: 1x10
      - series: 'streamcp_partitions{pipeline="fares", job="pods", instance="a", state="ready"}'
        values: 3x10
      - series: 'up{job="pods", instance="b"}'
        values: 1 0x10
      - series: 'streamcp_partitions{pipeline="fares", job="pods", instance="b", state="ready"}'
        values: 3 stale
      - series: 'up{job="pods", instance="another program"}'
        values: 0x10
    alert_rule_test:
      - {eval_time: 8m, alertname: StreamcpNoWorker, exp_alerts: []}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="StreamcpWorkerDown", alertstate="firing"})
        eval_time: 8m
        exp_samples: [{labels: '{instance="b"}', value: 1}]

  - name: no worker ever started
    interval: 1m
    input_series:
      - series: 'up{job="other", instance="c"}'
        values: 1x10
    alert_rule_test:
      - {eval_time: 1m, alertname: StreamcpNoWorker, exp_alerts: []}
      - eval_time: 4m
        alertname: StreamcpNoWorker
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: "No worker runs any pipeline"
              runbook: docs/runbook.md#streamcpnoworker
