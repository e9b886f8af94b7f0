# For `promtool test rules`. Each rule gets a series that must fire it, and one that must not.
rule_files: [../../examples/alerts.yml]
evaluation_interval: 1m
tests:
  - interval: 1m
    input_series:
      - { series: 'up{job="fanlog",instance="a"}', values: 0x30 }
      - { series: 'up{job="fanlog",instance="b"}', values: 1x30 }
      - { series: 'fanlog_ready{stream="s"}', values: 0x30 }
      - { series: 'fanlog_ready{stream="back"}', values: 0x20 1x9 }
      - { series: 'fanlog_ingest_silence_seconds{stream="s",shard="0"}', values: 0+60x30 }
      - { series: 'fanlog_ingest_silence_seconds{stream="s",shard="1"}', values: 0+60x30 }
      - { series: 'fanlog_ingest_silence_seconds{stream="s",shard="quiet"}', values: 4x30 }
      - { series: 'fanlog_processor_stalled_lanes{cursor="stuck"}', values: 1x30 }
      - { series: 'fanlog_processor_stalled_lanes{cursor="retried"}', values: 0x27 1x2 }
      - { series: 'fanlog_ingest_lag_seconds{stream="s",shard="0"}', values: 0+60x30 }
      - { series: 'fanlog_ingest_lag_seconds{stream="backlog",shard="0"}', values: 9000-60x30 }
      - { series: 'fanlog_cursor_lag_seconds{cursor="stuck"}', values: 0+60x30 }
      - { series: 'fanlog_cursor_lag_seconds{cursor="small"}', values: 0+1x30 }
      - { series: 'fanlog_cursor_lag_seconds{cursor="rewound"}', values: 0x9 9000-300x20 }
      - { series: 'fanlog_ingest_expiry_seconds{stream="s"}', values: 20000-60x30 }
      - { series: 'fanlog_ingest_expiry_seconds{stream="fresh"}', values: 86400x30 }
      - { series: 'fanlog_cursor_at_risk_seconds{cursor="late",shard="7"}', values: 7200-60x30 }
      - { series: 'fanlog_cursor_at_risk_seconds{cursor="back",shard="7"}', values: 900x20 stale }
      - { series: 'fanlog_log_unsynced_seconds{stream="s"}', values: 0x28 60 120 }
      - { series: 'fanlog_log_unsynced_seconds{stream="slow"}', values: 2x30 }
      - { series: 'fanlog_processor_restarts_total{cursor="broken"}', values: 0+2x30 }
      - { series: 'fanlog_processor_restarts_total{cursor="once"}', values: 0x25 1x4 }
      - { series: 'fanlog_unaccepted_gaps{stream="s"}', values: 1x30 }
      - { series: 'fanlog_unaccepted_gaps{stream="accepted"}', values: 1x20 0x9 }
      - { series: 'fanlog_cursor_dead_letters{cursor="billing"}', values: 3x30 }
      - { series: 'fanlog_cursor_dead_letters{cursor="redriven"}', values: 3x20 0x9 }
    alert_rule_test:
      - eval_time: 30m
        alertname: FanlogDown
        exp_alerts:
          - exp_labels: { severity: critical, job: fanlog, instance: a }
            exp_annotations: { summary: fanlog on a does not answer }
      - eval_time: 30m
        alertname: FanlogShardStalled
        exp_alerts:
          - exp_labels: { severity: critical, stream: s }
            exp_annotations: { summary: "s has shards that deliver nothing: 2" }
      - eval_time: 30m
        alertname: FanlogNotReady
        exp_alerts:
          - exp_labels: { severity: warning, stream: s }
            exp_annotations: { summary: s is not being read in full }
      - eval_time: 30m
        alertname: FanlogProcessorStalled
        exp_alerts:
          - exp_labels: { severity: critical, cursor: stuck }
            exp_annotations: { summary: Processor stuck keeps failing on a record }
      - eval_time: 30m
        alertname: FanlogIngestLagGrowing
        exp_alerts:
          - exp_labels: { severity: warning, stream: s }
            exp_annotations: { summary: The log of s is falling further behind Kinesis }
      - eval_time: 30m
        alertname: FanlogCursorLagGrowing
        exp_alerts:
          - exp_labels: { severity: warning, cursor: stuck }
            exp_annotations: { summary: Cursor stuck is falling further behind }
      - eval_time: 30m
        alertname: FanlogDataNearExpiry
        exp_alerts:
          - exp_labels: { severity: critical, stream: s }
            exp_annotations: { summary: Unread records of s leave Kinesis within 6 hours }
      - eval_time: 30m
        alertname: FanlogCursorAtRisk
        exp_alerts:
          - exp_labels: { severity: critical, cursor: late, shard: 7 }
            exp_annotations:
              summary: Records of 7 that cursor late has not read leave Kinesis in 1h 30m 0s
      - eval_time: 30m
        alertname: FanlogDiskHung
        exp_alerts:
          - exp_labels: { severity: critical, stream: s }
            exp_annotations: { summary: The disk under s has not answered for 2m 0s }
      - eval_time: 30m
        alertname: FanlogProcessorRestarting
        exp_alerts:
          - exp_labels: { severity: critical, cursor: broken }
            exp_annotations:
              summary: Processor broken keeps being started again; see `fanlog status`
      - eval_time: 30m
        alertname: FanlogGap
        exp_alerts:
          - exp_labels: { severity: critical, stream: s }
            exp_annotations: { summary: "Records of s are gone; see `fanlog gaps list`" }
      - eval_time: 30m
        alertname: FanlogDeadLetters
        exp_alerts:
          - exp_labels: { severity: warning, cursor: billing }
            exp_annotations: { summary: "billing has dead letters: 3" }

  - interval: 1m
    input_series:
      - { series: 'fanlog_fleet_lease_held{table="t",instance="a"}', values: 0x30 }
      - { series: 'fanlog_fleet_lease_held{table="t",instance="back"}', values: 0x20 1x9 }
      - { series: 'fanlog_fleet_unowned_shards{stream="s",instance="a"}', values: 2x30 }
      - { series: 'fanlog_fleet_unowned_shards{stream="s",instance="b"}', values: 2x30 }
      - { series: 'fanlog_fleet_unowned_shards{stream="moving"}', values: 0x28 1x1 }
      - { series: 'fanlog_fleet_cursor_unserved_shards{cursor="audit",instance="a"}', values: 4x30 }
      - { series: 'fanlog_fleet_cursor_unserved_shards{cursor="audit",instance="b"}', values: 4x30 }
      - { series: 'fanlog_fleet_cursor_unserved_shards{cursor="deploying"}', values: 0x24 3x5 }
    alert_rule_test:
      - eval_time: 30m
        alertname: FanlogLeaseLost
        exp_alerts:
          - exp_labels: { severity: critical, table: t, instance: a }
            exp_annotations: { summary: "A worker has no lease in t, and delivers nothing" }
      - eval_time: 30m
        alertname: FanlogShardsUnowned
        exp_alerts:
          - exp_labels: { severity: critical, stream: s }
            exp_annotations: { summary: "s has shards with no worker: 2" }
      - eval_time: 30m
        alertname: FanlogCursorUnserved
        exp_alerts:
          - exp_labels: { severity: warning, cursor: audit }
            exp_annotations: { summary: "audit has shards in which nothing reads it: 4" }

  # All workers are evicted, or scaled to zero.
  - interval: 1m
    input_series:
      - { series: 'up{job="fanlog",instance="a"}', values: 1x10 stale }
    alert_rule_test:
      - { eval_time: 10m, alertname: FanlogDown }
      - eval_time: 15m
        alertname: FanlogDown
        exp_alerts:
          - exp_labels: { severity: critical, job: fanlog }
            exp_annotations: { summary: fanlog does not answer }
