# Example alert rules for Prometheus. They expect a scrape job named "capsched". Every node of a
# cluster serves the leader's figures, so the rules take the maximum.
groups:
  - name: capsched
    rules:
      - alert: CapschedDown
        expr: up{job="capsched"} == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "capsched on {{ $labels.instance }} does not answer"

      - alert: CapschedProblems
        expr: max(capsched_problems) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "'capsched health' lists problems"

      # A node whose prolog fails is active for a moment at each new try.
      - alert: CapschedNodesOut
        expr: max by (state) (avg_over_time(capsched_nodes{state=~"unhealthy|lost"}[10m])) > 0.5
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Nodes are {{ $labels.state }}; see 'capsched nodes'"

      - alert: CapschedTasksFailing
        expr: max by (queue, reason) (increase(capsched_queue_failed_attempts_total[15m])) > 20
        labels: {severity: warning}
        annotations:
          summary: "Many tasks in queue {{ $labels.queue }} fail: {{ $labels.reason }}"

      - alert: CapschedGuaranteeLate
        expr: max by (queue) (increase(capsched_queue_missed_deadlines_total[1h])) > 0
        labels: {severity: warning}
        annotations:
          summary: "Queue {{ $labels.queue }} got its guarantee late"

      - alert: CapschedNoticesFailing
        expr: max(capsched_notices_failing) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Notices cannot be sent; see 'journalctl -u capsched'"
