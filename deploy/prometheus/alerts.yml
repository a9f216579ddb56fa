groups:
  - name: stlwatch
    rules:
      - alert: StlwatchDown
        expr: up{job="stlwatch"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer Prometheus."
          advice: "Read its log and restart it; it resumes from its checkpoint."

      - alert: StlwatchAbsent
        expr: absent(up{job="stlwatch"})
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Prometheus finds no stlwatch instance."
          advice: "Check that an instance runs, and that service discovery finds it."

      - alert: StlwatchNotReady
        expr: stlwatch_ready == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot read, store or publish."
          advice: "Its /readyz names the cause: the broker, the topic or the disk."

      - alert: StlwatchNoSamples
        expr: sum by (job) (rate(stlwatch_samples_total[5m])) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "No usable sample has arrived for ten minutes."
          advice: "Nothing is being judged; check the producers and the topic's name."

      - alert: StlwatchDrift
        expr: stlwatch_drift_episodes{severity="critical"} > 0
        labels: {severity: critical}
        annotations:
          summary: "Drift on {{ $labels.instance }} has lasted, or has spread to several streams."
          advice: "Open its /drift page; mend what moved, or run stlwatch accept if the change is meant."

      - alert: StlwatchDriftBrief
        expr: stlwatch_drift_episodes{severity="warning"} > 0
        labels: {severity: warning}
        annotations:
          summary: "A stream on {{ $labels.instance }} has begun to drift."
          advice: "Its /drift page names the stream and the signal. It turns critical if it lasts or spreads."

      - alert: StlwatchUncalibrated
        expr: |
          stlwatch_drift_state{state="uncalibrated"} == 1
          and ignoring (state) rate(stlwatch_windows_total[5m]) > 0
        for: 15m
        labels: {severity: info}
        annotations:
          summary: "The baseline is too thin to judge the traffic on {{ $labels.instance }} in full."
          advice: "stlwatch status says what it lacks; learn a baseline from more traffic."

      - alert: StlwatchCoverageLow
        expr: |
          rate(stlwatch_covered_windows_total[10m]) / rate(stlwatch_windows_total[10m])
            < stlwatch_baseline_coverage_ratio - 0.1
          and increase(stlwatch_windows_total[10m]) >= 1000
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Only {{ $value | humanizePercentage }} of windows are inside an anchor."
          advice: "stlwatch query --type uncovered shows which terms fail; look for a new kind of traffic."

      - alert: StlwatchAnchorImprecise
        expr: |
          stlwatch_anchor_live_precision_ratio < stlwatch_anchor_certified_precision_ratio - 0.05
          and stlwatch_anchor_live_matches >= 1000
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Anchor {{ $labels.anchor }} is right only {{ $value | humanizePercentage }} of the time."
          advice: "Do not rely on its explanations; find it on the /library page, and check for drift."

      # increase() misses what was counted before a process was first scraped, so two more cases look for that.
      - alert: StlwatchViolations
        expr: |
          increase(stlwatch_events_total{type="violation"}[5m]) > 0
          or stlwatch_events_total{type="violation"} > 0 unless last_over_time(stlwatch_events_total{type="violation"}[1h] offset 5m)
          or stlwatch_events_total{type="violation"} > 0 and on (job, instance) time() - process_start_time_seconds < 300
        labels: {severity: critical}
        annotations:
          summary: "A stream has failed a requirement or the system's guard."
          advice: "stlwatch query --type violation names the stream and the requirement."

      - alert: StlwatchMismatches
        expr: increase(stlwatch_events_total{type="mismatch"}[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Reported decisions keep differing from the model's."
          advice: "Check that the controller and the monitor run the same model on the same inputs."

      - alert: StlwatchOutOfRange
        expr: |
          rate(stlwatch_out_of_range_samples_total[5m])
            / ignoring (signal) group_left rate(stlwatch_samples_total[5m]) > 0.01
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.signal }} is outside the model's range in {{ $value | humanizePercentage }} of samples."
          advice: "Check that signal's unit and sensor; the model was not made for these values."

      - alert: StlwatchRejections
        expr: |
          rate(stlwatch_rejected_total[5m])
            / (rate(stlwatch_rejected_total[5m]) + rate(stlwatch_samples_total[5m])) > 0.01
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of records are rejected."
          advice: "stlwatch query --type rejected gives each one's reason; mend the producer."
      - alert: StlwatchGaps
        expr: rate(stlwatch_gaps_total[5m]) / rate(stlwatch_samples_total[5m]) > 0.1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of samples come after a gap."
          advice: "Records are being lost, or come more slowly than the system's period."
      - alert: StlwatchSignalMissing
        expr: |
          stlwatch_data_problems_total{cause="missing-signal"} > 0
            unless stlwatch_data_problems_total == stlwatch_data_problems_total offset 1h
        labels: {severity: warning}
        annotations:
          summary: "A stream is not being watched, since one of its signals has no value."
          advice: "stlwatch query --type data_quality names the stream and the signal."

      - alert: StlwatchSearchesShed
        expr: rate(stlwatch_searches_shed_total[5m]) > 0
        for: 15m
        labels: {severity: info}
        annotations:
          summary: "Searches are being dropped on {{ $labels.instance }}."
          advice: "Raise --workers if you want every explanation; any decision can still be explained on request."

      - alert: StlwatchSearchesFailing
        expr: rate(stlwatch_searches_failed_total[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Searches keep failing on {{ $labels.instance }}."
          advice: "Its log has the cause: the model raises an error, or the workers lack memory."

      - alert: StlwatchLagGrowing
        expr: stlwatch_consumer_lag_records > 10000 and deriv(stlwatch_consumer_lag_records[10m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is {{ $value | humanize }} records behind, and falling further."
          advice: "Add instances, up to one for each partition, or put many samples in each record."

      - alert: StlwatchLatencyHigh
        expr: histogram_quantile(0.95, rate(stlwatch_latency_seconds_bucket[5m])) > 5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Events come {{ $value | humanizeDuration }} after their samples."
          advice: "Look at the lag and the disk; with no lag, check the producers' clocks."

      - alert: StlwatchCheckpointsStalled
        expr: changes(stlwatch_checkpoint_timestamp_seconds[10m]) == 0 and rate(stlwatch_samples_total[10m]) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} reads samples but stores no checkpoint."
          advice: "A crash would repeat all that work; check the state folder's disk."

      - alert: StlwatchSamplesLost
        expr: |
          increase(stlwatch_missed_offsets_total[15m]) > 0
          or stlwatch_missed_offsets_total > 0 unless last_over_time(stlwatch_missed_offsets_total[1h] offset 15m)
          or stlwatch_missed_offsets_total > 0 and on (job, instance) time() - process_start_time_seconds < 900
        labels: {severity: critical}
        annotations:
          summary: "The broker deleted records before they were read."
          advice: "Those samples were never judged; lengthen the topic's retention, or add instances."
