# Prometheus alerts for what is quorate's own. Load them beside those of etcd's contrib/mixin, which
# cover quorum, leaders, latency and the quota. See docs/monitoring.md.
#
# Targets whose labels differ only in `instance` and `pod` count as one cluster.
groups:
  - name: quorate-data
    rules:
      - alert: QuorateOutOfSpace
        expr: max without (instance, pod) (quorate_alarm_active{alarm="NOSPACE"}) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The cluster {{ $labels.job }} has reached its quota, and refuses puts.
          description: >-
            Delete keys and compact, or restart the members with a larger --quota-backend-bytes.
            The alarm clears itself once less than 80% of the quota is used.

      - alert: QuorateMembersDisagree
        expr: max without (instance, pod) (quorate_alarm_active{alarm="CORRUPT"}) == 1
        labels: {severity: critical}
        annotations:
          summary: The cluster {{ $labels.job }} has a CORRUPT alarm, and refuses writes.
          description: >-
            A member's data differs from the others'. `etcdctl alarm list` names it. Replace that
            member, then run `etcdctl alarm disarm`.

      # increase() misses what a start counts before its first scrape, hence the second half.
      - alert: QuorateValueLost
        expr: >-
          increase(quorate_value_mend_failures_total[1h]) > 0
          or (quorate_value_mend_failures_total > 0 and time() - process_start_time_seconds < 3600)
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has a damaged value, and no member gave it a good copy."
          description: >-
            Reads of that key fail, and so do backups. The member's log names the key. Start a member
            that has a good copy, or write the key again and compact, or restore a backup.

      - alert: QuorateValuesMended
        expr: >-
          increase(quorate_values_mended_total[1h]) > 0
          or (quorate_values_mended_total > 0 and time() - process_start_time_seconds < 3600)
        labels: {severity: warning}
        annotations:
          summary: The disk of {{ $labels.instance }} has damaged some values.
          description: >-
            The member has stored good copies, so nothing is lost. Check the disk and the kernel's
            log, and replace the disk if this happens again.

      - alert: QuorateIndexWriteFailed
        expr: increase(quorate_store_failures_total[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} could not write its index, and has to rebuild it."
          description: >-
            Nothing is lost. The member's log has the cause. Check that the disk has free space and
            is healthy.

      - alert: QuorateDiskStalled
        expr: quorate_disk_stalled == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The disk of {{ $labels.instance }} is stalled or full.
          description: >-
            The member stores no writes until the disk responds. Free some space, or repair the
            disk that its log names.

      - alert: QuorateDiskStallsOften
        expr: increase(quorate_disk_stalls_total[1h]) > 3
        labels: {severity: warning}
        annotations:
          summary: The disk of {{ $labels.instance }} keeps stalling.
          description: >-
            Each stall holds up writes, and may move the leadership. Move other work off that disk,
            or give the member a faster one.

      - alert: QuorateApplyBlocked
        expr: quorate_apply_blocked == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} applies no writes, because one needs a damaged value."
          description: >-
            Start a quorate member that has a good copy, or replace this member. If it is the only
            one, restore a backup.

  - name: quorate-members
    rules:
      - alert: QuorateMemberReplaced
        expr: sum without (instance, pod) (increase(quorate_members_replaced_total[1h])) > 0
        labels: {severity: warning}
        annotations:
          summary: A member of {{ $labels.job }} lost its data, and has joined again under a new ID.
          description: >-
            Search the logs for "replacing a member that lost its data", which names it. Unless its
            disk was emptied on purpose, find out why.

      - alert: QuorateDamagedFilesSetAside
        expr: quorate_set_aside_directories > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} found its files unusable, and took a new copy of the data."
          description: >-
            Its log has the cause. Check the disk, then delete the damaged-* directories in its
            --data-dir, which ends this alert.

      - alert: QuorateMixedVersions
        expr: count without (version) (count without (instance, pod) (quorate_build_info)) > 1
        for: 6h
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.job }} has run more than one version of quorate for 6 hours."
          description: Finish the upgrade, or roll it back. quorate_build_info has each version.

  - name: quorate-files
    rules:
      - alert: QuorateCertificateExpiresSoon
        expr: quorate_certificate_expiry_timestamp_seconds - time() < 14 * 86400
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A certificate of {{ $labels.instance }} ({{ $labels.flag }}) has under 14 days left.
          description: Renew it, and replace the file. It is reloaded without a restart.

      - alert: QuorateCertificateAboutToExpire
        expr: quorate_certificate_expiry_timestamp_seconds - time() < 86400
        labels: {severity: critical}
        annotations:
          summary: A certificate of {{ $labels.instance }} ({{ $labels.flag }}) has under a day left, or has expired.
          description: >-
            New connections fail once it has expired. Renew it, and replace the file. It is reloaded
            without a restart.

      - alert: QuorateTLSFileNotReloaded
        expr: quorate_tls_file_ok == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot reload a TLS file ({{ $labels.flag }})."
          description: >-
            It still uses the last good one, but would not start again. Correct the file; the log
            says what is wrong with it.

      - alert: QuorateLimitsFileNotReloaded
        expr: quorate_client_limits_file_ok == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot reload --client-limits-file."
          description: >-
            It still applies the last good limits, but would not start again. Correct the file; the
            log says what is wrong with it.

      - alert: QuorateAuditLinesDropped
        expr: increase(quorate_audit_dropped_lines_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: The audit log of {{ $labels.instance }} is missing some lines.
          description: Check the disk that holds it, or find a client that is often refused with `quorate top`.

  - name: quorate-load
    rules:
      # One client alone can take seven eighths of a budget.
      - alert: QuorateBudgetNearlyUsed
        expr: quorate_budget_used / quorate_budget_capacity > 0.8
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has used over 80% of its {{ $labels.budget }} for 10 minutes."
          description: >-
            Calls that need more of it wait or are refused. Find the client that holds it, and limit
            it with --client-limits-file, or spread the clients over more members.

      - alert: QuorateClientRefused
        expr: rate(quorate_client_limited_total{action=~"refused|broken-off"}[5m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps turning away {{ $labels.client }} for its {{ $labels.limit }}."
          description: >-
            Make that client ask for less. If the limit is one of --client-limits-file, you can
            raise it instead.

      - alert: QuorateCacheTooSmall
        expr: >-
          rate(quorate_values_read_total[10m]) > 100
          and rate(quorate_value_cache_evictions_total[10m]) > 100
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.instance }} keeps reading values from disk that do not fit its cache."
          description: If reads are too slow and the machine has memory to spare, raise --cache-bytes.

      - alert: QuorateSpansDropped
        expr: rate(quorate_trace_spans_dropped_total[5m]) > 0
        for: 15m
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.instance }} keeps dropping trace spans."
          description: >-
            Requests are not affected. Check the collector at --distributed-tracing-address, or
            sample fewer calls.

  - name: quorate-proxies
    rules:
      - alert: QuorateProxyHasNoMember
        expr: quorate_proxy_members{state="up"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The proxy {{ $labels.instance }} reaches no member that has a leader.
          description: >-
            Its clients' calls fail, and its log says why. If the cluster is healthy, check the
            proxy's network and certificates.

      - alert: QuorateProxyFailsOverOften
        expr: increase(quorate_proxy_failovers_total[15m]) > 5
        labels: {severity: warning}
        annotations:
          summary: The proxy {{ $labels.instance }} keeps moving from one member to another.
          description: >-
            Search its log for "a member has failed", and check those members and the network to them.

  - name: quorate-backup
    rules:
      - alert: QuorateBackupBehind
        expr: >-
          min without (instance, pod) (quorate_backup_lag_seconds and quorate_backup_enabled == 1) > 60
        labels: {severity: critical}
        annotations:
          summary: The writes to {{ $labels.job }} of the last {{ $value | humanizeDuration }} cannot be restored.
          description: The members' logs have the cause. Check the store at --backup-url, and its credentials.

      # Silent for a cluster that has had no backup for a week.
      - alert: QuorateBackupNotRunning
        expr: >-
          max without (instance, pod) (max_over_time(quorate_backup_enabled[7d])) == 1
          unless max without (instance, pod) (quorate_backup_enabled) == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No member of {{ $labels.job }} with --backup-url is running.
          description: New writes are not backed up. Start such a member, or give another one the flag.

      - alert: QuorateBackupGap
        expr: >-
          increase(quorate_backup_gaps_total[1h]) > 0
          or (quorate_backup_gaps_total > 0 and time() - process_start_time_seconds < 3600)
        labels: {severity: warning}
        annotations:
          summary: The archive of {{ $labels.job }} has a new gap.
          description: >-
            The moments within it cannot be restored; `quorate backup list` shows them. Backup goes
            on from a new base. Find out from the log why it was interrupted for so long.

      - alert: QuorateBackupKeepsFailing
        expr: increase(quorate_backup_failures_total[15m]) > 10
        labels: {severity: warning}
        annotations:
          summary: A step of backup keeps failing on {{ $labels.instance }}.
          description: >-
            The member's log names it. Check that the credentials may list, read, write and delete
            at --backup-url.
