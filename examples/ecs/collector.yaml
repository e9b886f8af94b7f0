# For AWS's OpenTelemetry collector, beside fanlog in one task. See docs/deploying.md.
receivers:
  prometheus:
    config:
      scrape_configs:
        - job_name: fanlog
          scrape_interval: 60s
          static_configs:
            - targets: ["127.0.0.1:9464"]

exporters:
  awsemf:
    namespace: fanlog
    log_group_name: /ecs/fanlog-orders/metrics
    dimension_rollup_option: NoDimensionRollup
    # CloudWatch charges for each series, so only those to set alarms on are declared.
    metric_declarations:
      - dimensions: [[stream]]
        metric_name_selectors:
          - ^fanlog_ready$
          - ^fanlog_ingest_lag_seconds$
          - ^fanlog_ingest_expiry_seconds$
          - ^fanlog_unaccepted_gaps$
      - dimensions: [[stream, cursor]]
        metric_name_selectors:
          - ^fanlog_cursor_lag_seconds$
          - ^fanlog_cursor_at_risk_seconds$
          - ^fanlog_cursor_dead_letters$
          - ^fanlog_processor_stalled_lanes$

service:
  pipelines:
    metrics:
      receivers: [prometheus]
      exporters: [awsemf]
