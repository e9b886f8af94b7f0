# Prometheus alert rules for `fanlog run --metrics-listen`. The thresholds suit a stream with
# Kinesis's default retention of 24 hours; docs/operations.md says what to do about each alert.
groups:
  - name: fanlog
    rules:
      # Every other rule is silent while the process is gone. Use your scrape job's name. A target that
      # has left service discovery has no `up` at all.
      - alert: FanlogDown
        expr: up{job="fanlog"} == 0 or absent(up{job="fanlog"})
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "fanlog{{ with $labels.instance }} on {{ . }}{{ end }} does not answer"

      # A healthy shard has an event every few seconds, even with no records.
      - alert: FanlogShardStalled
        expr: count without (shard) (fanlog_ingest_silence_seconds > 120)
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.stream }} has shards that deliver nothing: {{ $value }}"

      - alert: FanlogNotReady
        expr: fanlog_ready == 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.stream }} is not being read in full"

      - alert: FanlogProcessorStalled
        expr: fanlog_processor_stalled_lanes > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "Processor {{ $labels.cursor }} keeps failing on a record"

      # Lag that is shrinking, as in a replay, needs nobody.
      - alert: FanlogIngestLagGrowing
        expr: >
          max without (shard) (
            fanlog_ingest_lag_seconds > 300 and deriv(fanlog_ingest_lag_seconds[10m]) > 0
          )
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "The log of {{ $labels.stream }} is falling further behind Kinesis"

      - alert: FanlogCursorLagGrowing
        expr: fanlog_cursor_lag_seconds > 300 and deriv(fanlog_cursor_lag_seconds[10m]) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Cursor {{ $labels.cursor }} is falling further behind"

      - alert: FanlogDataNearExpiry
        expr: fanlog_ingest_expiry_seconds < 6 * 3600
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "Unread records of {{ $labels.stream }} leave Kinesis within 6 hours"

      # The series exists only in the last quarter of the stream's retention, and after it. Its shard
      # changes as the cursor moves, which would start a `for` again.
      - alert: FanlogCursorAtRisk
        expr: fanlog_cursor_at_risk_seconds
        labels: { severity: critical }
        annotations:
          summary: >-
            Records of {{ $labels.shard }} that cursor {{ $labels.cursor }} has not read leave Kinesis
            in {{ $value | humanizeDuration }}

      - alert: FanlogDiskHung
        expr: fanlog_log_unsynced_seconds > 30
        labels: { severity: critical }
        annotations:
          summary: "The disk under {{ $labels.stream }} has not answered for {{ $value | humanizeDuration }}"

      - alert: FanlogProcessorRestarting
        expr: increase(fanlog_processor_restarts_total[10m]) > 2
        labels: { severity: critical }
        annotations:
          summary: "Processor {{ $labels.cursor }} keeps being started again; see `fanlog status`"

      - alert: FanlogGap
        expr: fanlog_unaccepted_gaps > 0
        labels: { severity: critical }
        annotations:
          summary: "Records of {{ $labels.stream }} are gone; see `fanlog gaps list`"

      - alert: FanlogDeadLetters
        expr: max by (stream, cursor) (fanlog_cursor_dead_letters) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.cursor }} has dead letters: {{ $value }}"

  # Only a fleet has these series. Each worker reports on the whole of it, hence the `by`.
  - name: fanlog-fleet
    rules:
      - alert: FanlogLeaseLost
        expr: fanlog_fleet_lease_held == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "A worker has no lease in {{ $labels.table }}, and delivers nothing"

      # A shard is between two workers for seconds at each move.
      - alert: FanlogShardsUnowned
        expr: min by (stream, table) (fanlog_fleet_unowned_shards) > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.stream }} has shards with no worker: {{ $value }}"

      - alert: FanlogCursorUnserved
        expr: min by (stream, table, cursor) (fanlog_fleet_cursor_unserved_shards) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.cursor }} has shards in which nothing reads it: {{ $value }}"
