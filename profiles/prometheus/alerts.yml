# Example Prometheus rules. docs/runbook.md says what to do about each.
groups:
  - name: tandem
    rules:
      - alert: TandemDown
        expr: up{job="tandem"} == 0
        for: 2m
      - alert: TandemSystemPaused
        expr: tandem_system_paused == 1
        for: 15m
      - alert: TandemSyncTroubled
        expr: tandem_sync_troubled == 1 unless on (tenant) tandem_system_paused == 1
        for: 15m
      - alert: TandemLagging
        expr: tandem_lag_seconds > 900
        for: 5m
      - alert: TandemNewFailures
        expr: delta(tandem_backlog{state="failed"}[15m]) > 0
      - alert: TandemRetryingOften
        expr: sum by (tenant, system) (rate(tandem_retries_total[15m])) > 0.2 * sum by (tenant, system) (rate(tandem_calls_total[15m]))
        for: 30m
      - alert: TandemAllowanceLow
        expr: tandem_allowance_used / tandem_allowance_limit > 0.7
      - alert: TandemProfileBroken
        expr: tandem_profile_broken == 1
        for: 5m
