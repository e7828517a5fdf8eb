# For `promtool test rules`. Series have one sample a minute. Each check counts the alerts that fire.
rule_files: [../../../deploy/monitoring/alerts.yml]
tests:
  - name: QuorateOutOfSpace, one alert for the cluster
    interval: 1m
    input_series:
      - {series: 'quorate_alarm_active{instance="a", alarm="NOSPACE"}', values: 0x9 1x9}
      - {series: 'quorate_alarm_active{instance="b", alarm="NOSPACE"}', values: 0x9 1x9}
      - {series: 'quorate_alarm_active{instance="a", alarm="CORRUPT"}', values: 1x19}
    promql_expr_test:
      - expr: &OutOfSpace count(ALERTS{alertname="QuorateOutOfSpace", alertstate="firing"})
        eval_time: 10m
        exp_samples: []
      - expr: *OutOfSpace
        eval_time: 12m
        exp_samples: [{value: 1}]

  - name: QuorateMembersDisagree, not for the other alarm
    interval: 1m
    input_series:
      - {series: 'quorate_alarm_active{instance="a", alarm="CORRUPT"}', values: 0x9 1x9}
      - {series: 'quorate_alarm_active{instance="a", alarm="NOSPACE"}', values: 1x19}
    promql_expr_test:
      - expr: &MembersDisagree count(ALERTS{alertname="QuorateMembersDisagree", alertstate="firing"})
        eval_time: 9m
        exp_samples: []
      - expr: *MembersDisagree
        eval_time: 10m
        exp_samples: [{value: 1}]

  - name: QuorateValueLost, for an hour after a start that counted one, and after a rise
    interval: 1m
    input_series:
      - {series: 'quorate_value_mend_failures_total{instance="a"}', values: 1x89 2x90}
      - {series: 'process_start_time_seconds{instance="a"}', values: 0x200}
      - {series: 'quorate_value_mend_failures_total{instance="b"}', values: 0x180}
      - {series: 'process_start_time_seconds{instance="b"}', values: 0x200}
    promql_expr_test:
      - expr: &ValueLost count(ALERTS{alertname="QuorateValueLost", alertstate="firing"})
        eval_time: 5m
        exp_samples: [{value: 1}]
      - expr: *ValueLost
        eval_time: 80m
        exp_samples: []
      - expr: *ValueLost
        eval_time: 95m
        exp_samples: [{value: 1}]
      - expr: *ValueLost
        eval_time: 160m
        exp_samples: []

  - name: QuorateValuesMended, for an hour after a start that counted one, and after a rise
    interval: 1m
    input_series:
      - {series: 'quorate_values_mended_total{instance="a"}', values: 1x89 2x90}
      - {series: 'process_start_time_seconds{instance="a"}', values: 0x200}
      - {series: 'quorate_values_mended_total{instance="b"}', values: 0x180}
      - {series: 'process_start_time_seconds{instance="b"}', values: 0x200}
    promql_expr_test:
      - expr: &ValuesMended count(ALERTS{alertname="QuorateValuesMended", alertstate="firing"})
        eval_time: 5m
        exp_samples: [{value: 1}]
      - expr: *ValuesMended
        eval_time: 80m
        exp_samples: []
      - expr: *ValuesMended
        eval_time: 95m
        exp_samples: [{value: 1}]
      - expr: *ValuesMended
        eval_time: 160m
        exp_samples: []

  - name: QuorateBackupGap, for an hour after a start that counted one, and after a rise
    interval: 1m
    input_series:
      - {series: 'quorate_backup_gaps_total{instance="a"}', values: 1x89 2x90}
      - {series: 'process_start_time_seconds{instance="a"}', values: 0x200}
      - {series: 'quorate_backup_gaps_total{instance="b"}', values: 0x180}
      - {series: 'process_start_time_seconds{instance="b"}', values: 0x200}
    promql_expr_test:
      - expr: &BackupGap count(ALERTS{alertname="QuorateBackupGap", alertstate="firing"})
        eval_time: 5m
        exp_samples: [{value: 1}]
      - expr: *BackupGap
        eval_time: 80m
        exp_samples: []
      - expr: *BackupGap
        eval_time: 95m
        exp_samples: [{value: 1}]
      - expr: *BackupGap
        eval_time: 160m
        exp_samples: []

  - name: QuorateIndexWriteFailed, after a rise
    interval: 1m
    input_series:
      - {series: 'quorate_store_failures_total{instance="a"}', values: 0x9 1x9}
    promql_expr_test:
      - expr: &IndexWriteFailed count(ALERTS{alertname="QuorateIndexWriteFailed", alertstate="firing"})
        eval_time: 9m
        exp_samples: []
      - expr: *IndexWriteFailed
        eval_time: 11m
        exp_samples: [{value: 1}]

  - name: QuorateDiskStalled, not for a moment
    interval: 1m
    input_series:
      - {series: 'quorate_disk_stalled{instance="a"}', values: 0 1 0 1x5}
    promql_expr_test:
      - expr: &DiskStalled count(ALERTS{alertname="QuorateDiskStalled", alertstate="firing"})
        eval_time: 1m
        exp_samples: []
      - expr: *DiskStalled
        eval_time: 5m
        exp_samples: [{value: 1}]

  - name: QuorateDiskStallsOften, not for one stall
    interval: 1m
    input_series:
      - {series: 'quorate_disk_stalls_total{instance="a"}', values: 0 1x29 2+1x9}
    promql_expr_test:
      - expr: &DiskStallsOften count(ALERTS{alertname="QuorateDiskStallsOften", alertstate="firing"})
        eval_time: 29m
        exp_samples: []
      - expr: *DiskStallsOften
        eval_time: 35m
        exp_samples: [{value: 1}]

  - name: QuorateApplyBlocked, not while mending is quick
    interval: 1m
    input_series:
      - {series: 'quorate_apply_blocked{instance="a"}', values: 0 1 0 1x5}
    promql_expr_test:
      - expr: &ApplyBlocked count(ALERTS{alertname="QuorateApplyBlocked", alertstate="firing"})
        eval_time: 1m
        exp_samples: []
      - expr: *ApplyBlocked
        eval_time: 5m
        exp_samples: [{value: 1}]

  - name: QuorateMemberReplaced, whichever member admitted it
    interval: 1m
    input_series:
      - {series: 'quorate_members_replaced_total{instance="a"}', values: 0x19}
      - {series: 'quorate_members_replaced_total{instance="b"}', values: 0x9 1x9}
    promql_expr_test:
      - expr: &MemberReplaced count(ALERTS{alertname="QuorateMemberReplaced", alertstate="firing"})
        eval_time: 9m
        exp_samples: []
      - expr: *MemberReplaced
        eval_time: 11m
        exp_samples: [{value: 1}]

  - name: QuorateDamagedFilesSetAside, until they are deleted
    interval: 1m
    input_series:
      - {series: 'quorate_set_aside_directories{instance="a"}', values: 1x9 0x9}
    promql_expr_test:
      - expr: &DamagedFilesSetAside count(ALERTS{alertname="QuorateDamagedFilesSetAside", alertstate="firing"})
        eval_time: 0m
        exp_samples: [{value: 1}]
      - expr: *DamagedFilesSetAside
        eval_time: 10m
        exp_samples: []

  - name: QuorateMixedVersions, within one cluster, and not during an upgrade
    interval: 1m
    input_series:
      - {series: 'quorate_build_info{instance="a", job="x", version="1"}', values: 1x400}
      - {series: 'quorate_build_info{instance="b", job="x", version="2"}', values: 1x400}
      - {series: 'quorate_build_info{instance="a", job="y", version="3"}', values: 1x400}
      - {series: 'quorate_build_info{instance="b", job="y", version="3"}', values: 1x400}
    promql_expr_test:
      - expr: &MixedVersions count(ALERTS{alertname="QuorateMixedVersions", alertstate="firing"})
        eval_time: 5h
        exp_samples: []
      - expr: *MixedVersions
        eval_time: 370m
        exp_samples: [{value: 1}]

  - name: QuorateCertificateExpiresSoon, from 14 days before
    interval: 1m
    input_series:
      - {series: 'quorate_certificate_expiry_timestamp_seconds{instance="a", flag="--cert-file"}', values: 1211400x60}
    promql_expr_test:
      - expr: &CertificateExpiresSoon count(ALERTS{alertname="QuorateCertificateExpiresSoon", alertstate="firing"})
        eval_time: 29m
        exp_samples: []
      - expr: *CertificateExpiresSoon
        eval_time: 50m
        exp_samples: [{value: 1}]

  - name: QuorateCertificateAboutToExpire, from a day before, until it is renewed
    interval: 1m
    input_series:
      - {series: 'quorate_certificate_expiry_timestamp_seconds{instance="a", flag="--cert-file"}', values: 87000x19 9000000x9}
    promql_expr_test:
      - expr: &CertificateAboutToExpire count(ALERTS{alertname="QuorateCertificateAboutToExpire", alertstate="firing"})
        eval_time: 9m
        exp_samples: []
      - expr: *CertificateAboutToExpire
        eval_time: 11m
        exp_samples: [{value: 1}]
      - expr: *CertificateAboutToExpire
        eval_time: 21m
        exp_samples: []

  - name: QuorateTLSFileNotReloaded, not while a pair is being replaced
    interval: 1m
    input_series:
      - {series: 'quorate_tls_file_ok{instance="a", flag="--cert-file"}', values: 1 0 1 0x9}
    promql_expr_test:
      - expr: &TLSFileNotReloaded count(ALERTS{alertname="QuorateTLSFileNotReloaded", alertstate="firing"})
        eval_time: 1m
        exp_samples: []
      - expr: *TLSFileNotReloaded
        eval_time: 9m
        exp_samples: [{value: 1}]

  - name: QuorateLimitsFileNotReloaded, not while it is being edited
    interval: 1m
    input_series:
      - {series: 'quorate_client_limits_file_ok{instance="a"}', values: 1 0 1 0x9}
    promql_expr_test:
      - expr: &LimitsFileNotReloaded count(ALERTS{alertname="QuorateLimitsFileNotReloaded", alertstate="firing"})
        eval_time: 1m
        exp_samples: []
      - expr: *LimitsFileNotReloaded
        eval_time: 9m
        exp_samples: [{value: 1}]

  - name: QuorateAuditLinesDropped, after a rise
    interval: 1m
    input_series:
      - {series: 'quorate_audit_dropped_lines_total{instance="a"}', values: 0x9 5x9}
    promql_expr_test:
      - expr: &AuditLinesDropped count(ALERTS{alertname="QuorateAuditLinesDropped", alertstate="firing"})
        eval_time: 9m
        exp_samples: []
      - expr: *AuditLinesDropped
        eval_time: 11m
        exp_samples: [{value: 1}]

  - name: QuorateBudgetNearlyUsed, by one client
    interval: 1m
    input_series:
      - {series: 'quorate_budget_used{instance="a", budget="lists-budget"}', values: 70x19 87x19}
      - {series: 'quorate_budget_capacity{instance="a", budget="lists-budget"}', values: 100x39}
    promql_expr_test:
      - expr: &BudgetNearlyUsed count(ALERTS{alertname="QuorateBudgetNearlyUsed", alertstate="firing"})
        eval_time: 25m
        exp_samples: []
      - expr: *BudgetNearlyUsed
        eval_time: 31m
        exp_samples: [{value: 1}]

  - name: QuorateClientRefused, not one that is only delayed
    interval: 1m
    input_series:
      - {series: 'quorate_client_limited_total{instance="a", action="delayed"}', values: 0+9x30}
      - {series: 'quorate_client_limited_total{instance="a", action="refused"}', values: 0+9x30}
    promql_expr_test:
      - expr: &ClientRefused count(ALERTS{alertname="QuorateClientRefused", alertstate="firing"})
        eval_time: 10m
        exp_samples: []
      - expr: *ClientRefused
        eval_time: 20m
        exp_samples: [{value: 1}]

  - name: QuorateCacheTooSmall, not when only writes evict
    interval: 1m
    input_series:
      - {series: 'quorate_values_read_total{instance="a"}', values: 0x89 0+60000x90}
      - {series: 'quorate_value_cache_evictions_total{instance="a"}', values: 0+60000x180}
    promql_expr_test:
      - expr: &CacheTooSmall count(ALERTS{alertname="QuorateCacheTooSmall", alertstate="firing"})
        eval_time: 89m
        exp_samples: []
      - expr: *CacheTooSmall
        eval_time: 170m
        exp_samples: [{value: 1}]

  - name: QuorateSpansDropped, not for a restart of the collector
    interval: 1m
    input_series:
      - {series: 'quorate_trace_spans_dropped_total{instance="a"}', values: 0 9x19 9+9x20}
    promql_expr_test:
      - expr: &SpansDropped count(ALERTS{alertname="QuorateSpansDropped", alertstate="firing"})
        eval_time: 19m
        exp_samples: []
      - expr: *SpansDropped
        eval_time: 39m
        exp_samples: [{value: 1}]

  - name: QuorateProxyHasNoMember, not while one is left
    interval: 1m
    input_series:
      - {series: 'quorate_proxy_members{instance="a", state="up"}', values: 3 1x8 0x9}
      - {series: 'quorate_proxy_members{instance="a", state="down"}', values: 0 2x8 3x9}
    promql_expr_test:
      - expr: &ProxyHasNoMember count(ALERTS{alertname="QuorateProxyHasNoMember", alertstate="firing"})
        eval_time: 9m
        exp_samples: []
      - expr: *ProxyHasNoMember
        eval_time: 12m
        exp_samples: [{value: 1}]

  - name: QuorateProxyFailsOverOften, not for a rolling restart
    interval: 1m
    input_series:
      - {series: 'quorate_proxy_failovers_total{instance="a"}', values: 0 1 2 3x19 4+1x9}
    promql_expr_test:
      - expr: &ProxyFailsOverOften count(ALERTS{alertname="QuorateProxyFailsOverOften", alertstate="firing"})
        eval_time: 15m
        exp_samples: []
      - expr: *ProxyFailsOverOften
        eval_time: 31m
        exp_samples: [{value: 1}]

  - name: QuorateBackupBehind, by the best member that has the flag
    interval: 1m
    input_series:
      - {series: 'quorate_backup_lag_seconds{instance="a"}', values: 900x19}
      - {series: 'quorate_backup_enabled{instance="a"}', values: 1x19}
      - {series: 'quorate_backup_lag_seconds{instance="b"}', values: 1x9 90x9}
      - {series: 'quorate_backup_enabled{instance="b"}', values: 1x19}
      - {series: 'quorate_backup_lag_seconds{instance="c"}', values: 0x19}
      - {series: 'quorate_backup_enabled{instance="c"}', values: 0x19}
    promql_expr_test:
      - expr: &BackupBehind count(ALERTS{alertname="QuorateBackupBehind", alertstate="firing"})
        eval_time: 9m
        exp_samples: []
      - expr: *BackupBehind
        eval_time: 10m
        exp_samples: [{value: 1}]

  - name: QuorateBackupNotRunning, only where it has run
    interval: 1m
    input_series:
      - {series: 'quorate_backup_enabled{instance="a", job="x"}', values: 1x9 stale}
      - {series: 'quorate_backup_enabled{instance="b", job="x"}', values: 0x30}
      - {series: 'quorate_backup_enabled{instance="a", job="y"}', values: 0x30}
    promql_expr_test:
      - expr: &BackupNotRunning count(ALERTS{alertname="QuorateBackupNotRunning", alertstate="firing"})
        eval_time: 9m
        exp_samples: []
      - expr: *BackupNotRunning
        eval_time: 20m
        exp_samples: [{value: 1}]

  - name: QuorateBackupKeepsFailing, not for a few failures
    interval: 1m
    input_series:
      - {series: 'quorate_backup_failures_total{instance="a"}', values: 0 3x19 3+2x19}
    promql_expr_test:
      - expr: &BackupKeepsFailing count(ALERTS{alertname="QuorateBackupKeepsFailing", alertstate="firing"})
        eval_time: 15m
        exp_samples: []
      - expr: *BackupKeepsFailing
        eval_time: 35m
        exp_samples: [{value: 1}]

  - name: a summary has its labels and value filled in
    interval: 1m
    input_series:
      - {series: 'quorate_backup_lag_seconds{instance="a", job="etcd"}', values: 90}
      - {series: 'quorate_backup_enabled{instance="a", job="etcd"}', values: 1}
    alert_rule_test:
      - alertname: QuorateBackupBehind
        eval_time: 0m
        exp_alerts:
          - exp_labels: {job: etcd, severity: critical}
            exp_annotations:
              summary: The writes to etcd of the last 1m 30s cannot be restored.
              description: The members' logs have the cause. Check the store at --backup-url, and its credentials.
