# For `promtool test rules`: a quiet half hour, after which everything goes wrong.
rule_files: [alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="capsched",instance="a"}', values: 1x30 0x30}
      - {series: 'capsched_problems{instance="b"}', values: 0x30 2x30}
      - {series: 'capsched_notices_failing{instance="b"}', values: 0x30 1x30}
      - {series: 'capsched_nodes{instance="b",state="unhealthy"}', values: 0x30 1x23 0 1x5}
      - {series: 'capsched_nodes{instance="b",state="decommissioned"}', values: 1x61}
      - {series: 'capsched_queue_missed_deadlines_total{instance="b",queue="q"}', values: 0x30 1x30}
      - series: 'capsched_queue_failed_attempts_total{instance="b",queue="q",reason="timeout"}'
        values: 0+1x50 250x10
      - series: 'capsched_queue_failed_attempts_total{instance="c",queue="q",reason="timeout"}'
        values: 0+1x50 250x10
    promql_expr_test:
      - {expr: ALERTS, eval_time: 30m, exp_samples: []}
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 58m
        exp_samples:
          - {labels: '{alertname="CapschedDown"}', value: 1}
          - {labels: '{alertname="CapschedProblems"}', value: 1}
          - {labels: '{alertname="CapschedNodesOut"}', value: 1}
          - {labels: '{alertname="CapschedTasksFailing"}', value: 1}
          - {labels: '{alertname="CapschedGuaranteeLate"}', value: 1}
          - {labels: '{alertname="CapschedNoticesFailing"}', value: 1}
    alert_rule_test:
      - alertname: CapschedTasksFailing
        eval_time: 58m
        exp_alerts:
          - exp_labels: {severity: warning, queue: q, reason: timeout}
            exp_annotations: {summary: "Many tasks in queue q fail: timeout"}
