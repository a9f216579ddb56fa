# promtool test rules alerts.test.yml
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: a sound service that is catching up raises nothing
    interval: 1m
    input_series:
      - {series: 'up{job="stlwatch"}', values: 1x60}
      - {series: 'stlwatch_ready{job="stlwatch"}', values: 1x60}
      - {series: 'stlwatch_samples_total{job="stlwatch"}', values: 0+6000x60}
      - {series: 'stlwatch_windows_total{job="stlwatch"}', values: 0+6000x60}
      - {series: 'stlwatch_covered_windows_total{job="stlwatch"}', values: 0+5400x60}
      - {series: 'stlwatch_baseline_coverage_ratio{job="stlwatch"}', values: 0.91x60}
      - {series: 'stlwatch_drift_episodes{severity="critical", job="stlwatch"}', values: 0x60}
      - {series: 'stlwatch_drift_state{state="uncalibrated", job="stlwatch"}', values: 0x60}
      - {series: 'stlwatch_anchor_live_precision_ratio{anchor="a-1", job="stlwatch"}', values: 0.96x60}
      - {series: 'stlwatch_anchor_certified_precision_ratio{anchor="a-1", job="stlwatch"}', values: 0.97x60}
      - {series: 'stlwatch_anchor_live_matches{anchor="a-1", job="stlwatch"}', values: 0+500x60}
      - {series: 'stlwatch_events_total{type="violation", job="stlwatch"}', values: 3x60}
      - {series: 'stlwatch_events_total{type="mismatch", job="stlwatch"}', values: 0x28 1x31}
      - {series: 'stlwatch_out_of_range_samples_total{signal="rho", job="stlwatch"}', values: 0+6x60}
      - {series: 'stlwatch_rejected_total{job="stlwatch"}', values: 0+6x60}
      - {series: 'stlwatch_searches_shed_total{job="stlwatch"}', values: 40x60}
      - {series: 'stlwatch_searches_failed_total{job="stlwatch"}', values: 1x60}
      - {series: 'stlwatch_consumer_lag_records{job="stlwatch"}', values: 900000-10000x60}
      - {series: 'stlwatch_latency_seconds_bucket{le="1.0", job="stlwatch"}', values: 0+60x60}
      - {series: 'stlwatch_latency_seconds_bucket{le="30.0", job="stlwatch"}', values: 0+60x60}
      - {series: 'stlwatch_latency_seconds_bucket{le="+Inf", job="stlwatch"}', values: 0+60x60}
      - {series: 'stlwatch_checkpoint_timestamp_seconds{job="stlwatch"}', values: 0+60x60}
      - {series: 'stlwatch_missed_offsets_total{job="stlwatch"}', values: 0x60}
    promql_expr_test:
      - expr: &firing count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples: []

  - name: StlwatchDown
    interval: 1m
    input_series:
      - {series: 'up{job="stlwatch"}', values: 1 0x60}
    promql_expr_test:
      - expr: *firing
        eval_time: 30m
        exp_samples: [{labels: '{alertname="StlwatchDown"}', value: 1}]

  - name: StlwatchAbsent
    interval: 1m
    input_series:
      - {series: 'stlwatch_ready{job="stlwatch"}', values: 1x60}
    promql_expr_test:
      - expr: *firing
        eval_time: 30m
        exp_samples: [{labels: '{alertname="StlwatchAbsent"}', value: 1}]

  - name: StlwatchNotReady
    interval: 1m
    input_series:
      - {series: 'up{job="stlwatch"}', values: 1x60}
      - {series: 'stlwatch_ready{job="stlwatch"}', values: 1 0x60}
    promql_expr_test:
      - expr: *firing
        eval_time: 30m
        exp_samples: [{labels: '{alertname="StlwatchNotReady"}', value: 1}]

  - name: StlwatchNoSamples
    interval: 1m
    input_series:
      - {series: 'up{job="stlwatch"}', values: 1x60}
      - {series: 'stlwatch_samples_total{job="stlwatch"}', values: 6000x60}
    promql_expr_test:
      - expr: *firing
        eval_time: 30m
        exp_samples: [{labels: '{alertname="StlwatchNoSamples"}', value: 1}]

  - name: StlwatchDrift
    interval: 1m
    input_series:
      - {series: 'up{job="stlwatch"}', values: 1x60}
      - {series: 'stlwatch_drift_episodes{severity="critical", job="stlwatch"}', values: 0 1x60}
    promql_expr_test:
      - expr: *firing
        eval_time: 30m
        exp_samples: [{labels: '{alertname="StlwatchDrift"}', value: 1}]

  - name: StlwatchDriftBrief
    interval: 1m
    input_series:
      - {series: 'up{job="stlwatch"}', values: 1x60}
      - {series: 'stlwatch_drift_episodes{severity="critical", job="stlwatch"}', values: 0x60}
      - {series: 'stlwatch_drift_episodes{severity="warning", job="stlwatch"}', values: 0 1x60}
    promql_expr_test:
      - expr: *firing
        eval_time: 30m
        exp_samples: [{labels: '{alertname="StlwatchDriftBrief"}', value: 1}]

  - name: StlwatchUncalibrated
    interval: 1m
    input_series:
      - {series: 'up{job="stlwatch"}', values: 1x60}
      - {series: 'stlwatch_windows_total{job="stlwatch"}', values: 0+6000x60}
      - {series: 'stlwatch_drift_state{state="uncalibrated", job="stlwatch"}', values: 1x60}
    promql_expr_test:
      - expr: *firing
        eval_time: 30m
        exp_samples: [{labels: '{alertname="StlwatchUncalibrated"}', value: 1}]

  - name: StlwatchCoverageLow
    interval: 1m
    input_series:
      - {series: 'up{job="stlwatch"}', values: 1x60}
      - {series: 'stlwatch_windows_total{job="stlwatch"}', values: 0+6000x60}
      - {series: 'stlwatch_covered_windows_total{job="stlwatch"}', values: 0+4200x60}
      - {series: 'stlwatch_baseline_coverage_ratio{job="stlwatch"}', values: 0.91x60}
    promql_expr_test:
      - expr: *firing
        eval_time: 30m
        exp_samples: [{labels: '{alertname="StlwatchCoverageLow"}', value: 1}]

  - name: StlwatchAnchorImprecise
    interval: 1m
    input_series:
      - {series: 'up{job="stlwatch"}', values: 1x60}
      - {series: 'stlwatch_anchor_live_precision_ratio{anchor="a-1", job="stlwatch"}', values: 0.85x60}
      - {series: 'stlwatch_anchor_certified_precision_ratio{anchor="a-1", job="stlwatch"}', values: 0.97x60}
      - {series: 'stlwatch_anchor_live_matches{anchor="a-1", job="stlwatch"}', values: 0+500x60}
    promql_expr_test:
      - expr: *firing
        eval_time: 30m
        exp_samples: [{labels: '{alertname="StlwatchAnchorImprecise"}', value: 1}]

  - name: StlwatchViolations
    interval: 1m
    input_series:
      - {series: 'up{job="stlwatch"}', values: 1x60}
      - {series: 'stlwatch_events_total{type="violation", job="stlwatch"}', values: 0x28 1x31}
    promql_expr_test:
      - expr: *firing
        eval_time: 30m
        exp_samples: [{labels: '{alertname="StlwatchViolations"}', value: 1}]

  - name: StlwatchMismatches
    interval: 1m
    input_series:
      - {series: 'up{job="stlwatch"}', values: 1x60}
      - {series: 'stlwatch_events_total{type="mismatch", job="stlwatch"}', values: 0+2x60}
    promql_expr_test:
      - expr: *firing
        eval_time: 30m
        exp_samples: [{labels: '{alertname="StlwatchMismatches"}', value: 1}]

  - name: StlwatchOutOfRange
    interval: 1m
    input_series:
      - {series: 'up{job="stlwatch"}', values: 1x60}
      - {series: 'stlwatch_samples_total{job="stlwatch"}', values: 0+6000x60}
      - {series: 'stlwatch_out_of_range_samples_total{signal="rho", job="stlwatch"}', values: 0+600x60}
    promql_expr_test:
      - expr: *firing
        eval_time: 30m
        exp_samples: [{labels: '{alertname="StlwatchOutOfRange"}', value: 1}]

  - name: StlwatchRejections
    interval: 1m
    input_series:
      - {series: 'up{job="stlwatch"}', values: 1x60}
      - {series: 'stlwatch_samples_total{job="stlwatch"}', values: 0+6000x60}
      - {series: 'stlwatch_rejected_total{job="stlwatch"}', values: 0+600x60}
    promql_expr_test:
      - expr: *firing
        eval_time: 30m
        exp_samples: [{labels: '{alertname="StlwatchRejections"}', value: 1}]

  - name: StlwatchGaps
    interval: 1m
    input_series:
      - {series: 'up{job="stlwatch"}', values: 1x60}
      - {series: 'stlwatch_samples_total{job="stlwatch"}', values: 0+6000x60}
      - {series: 'stlwatch_gaps_total{job="stlwatch"}', values: 0+1200x60}
    promql_expr_test:
      - expr: *firing
        eval_time: 30m
        exp_samples: [{labels: '{alertname="StlwatchGaps"}', value: 1}]

  - name: StlwatchSignalMissing
    interval: 1m
    input_series:
      - {series: 'up{job="stlwatch"}', values: 1x90}
      - {series: 'stlwatch_data_problems_total{cause="missing-signal", job="stlwatch"}', values: 1x90}
    promql_expr_test:
      - expr: *firing
        eval_time: 30m
        exp_samples: [{labels: '{alertname="StlwatchSignalMissing"}', value: 1}]
      - expr: *firing
        eval_time: 80m
        exp_samples: []

  - name: StlwatchSearchesShed
    interval: 1m
    input_series:
      - {series: 'up{job="stlwatch"}', values: 1x60}
      - {series: 'stlwatch_searches_shed_total{job="stlwatch"}', values: 0+50x60}
    promql_expr_test:
      - expr: *firing
        eval_time: 30m
        exp_samples: [{labels: '{alertname="StlwatchSearchesShed"}', value: 1}]

  - name: StlwatchSearchesFailing
    interval: 1m
    input_series:
      - {series: 'up{job="stlwatch"}', values: 1x60}
      - {series: 'stlwatch_searches_failed_total{job="stlwatch"}', values: 0+1x60}
    promql_expr_test:
      - expr: *firing
        eval_time: 30m
        exp_samples: [{labels: '{alertname="StlwatchSearchesFailing"}', value: 1}]

  - name: StlwatchLagGrowing
    interval: 1m
    input_series:
      - {series: 'up{job="stlwatch"}', values: 1x60}
      - {series: 'stlwatch_consumer_lag_records{job="stlwatch"}', values: 0+5000x60}
    promql_expr_test:
      - expr: *firing
        eval_time: 30m
        exp_samples: [{labels: '{alertname="StlwatchLagGrowing"}', value: 1}]

  - name: StlwatchLatencyHigh
    interval: 1m
    input_series:
      - {series: 'up{job="stlwatch"}', values: 1x60}
      - {series: 'stlwatch_latency_seconds_bucket{le="1.0", job="stlwatch"}', values: 0x60}
      - {series: 'stlwatch_latency_seconds_bucket{le="30.0", job="stlwatch"}', values: 0+60x60}
      - {series: 'stlwatch_latency_seconds_bucket{le="+Inf", job="stlwatch"}', values: 0+60x60}
    promql_expr_test:
      - expr: *firing
        eval_time: 30m
        exp_samples: [{labels: '{alertname="StlwatchLatencyHigh"}', value: 1}]

  - name: StlwatchCheckpointsStalled
    interval: 1m
    input_series:
      - {series: 'up{job="stlwatch"}', values: 1x60}
      - {series: 'stlwatch_samples_total{job="stlwatch"}', values: 0+6000x60}
      - {series: 'stlwatch_checkpoint_timestamp_seconds{job="stlwatch"}', values: 60x60}
    promql_expr_test:
      - expr: *firing
        eval_time: 30m
        exp_samples: [{labels: '{alertname="StlwatchCheckpointsStalled"}', value: 1}]

  - name: StlwatchSamplesLost
    interval: 1m
    input_series:
      - {series: 'up{job="stlwatch"}', values: 1x60}
      - {series: 'stlwatch_missed_offsets_total{job="stlwatch"}', values: 0x25 400x34}
    promql_expr_test:
      - expr: *firing
        eval_time: 30m
        exp_samples: [{labels: '{alertname="StlwatchSamplesLost"}', value: 1}]

  - name: counts made before the first scrape
    interval: 1m
    input_series:
      - {series: 'up{job="stlwatch"}', values: 1x60}
      - {series: 'stlwatch_events_total{type="violation", job="stlwatch"}', values: _x28 1x31}
      - {series: 'stlwatch_missed_offsets_total{job="stlwatch"}', values: _x28 400x31}
    promql_expr_test: &both_for_a_while
      - expr: *firing
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="StlwatchViolations"}', value: 1}
          - {labels: '{alertname="StlwatchSamplesLost"}', value: 1}
      - expr: *firing
        eval_time: 50m
        exp_samples: []

  - name: counts that a restart has made again before its first scrape
    interval: 1m
    input_series:
      - {series: 'up{job="stlwatch"}', values: 1x60}
      - {series: 'process_start_time_seconds{job="stlwatch"}', values: 0x28 1700x31}
      - {series: 'stlwatch_events_total{type="violation", job="stlwatch"}', values: 1x60}
      - {series: 'stlwatch_missed_offsets_total{job="stlwatch"}', values: 400x60}
    promql_expr_test: *both_for_a_while
