groups:
  - name: mountgate
    rules:
      - alert: MountgateGateShut
        expr: mountgate_volume_refusal == 1 and on (instance, volume) mountgate_volume_state{state="shut"} == 1
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: "Volume {{ or $labels.claim $labels.volume }} is refused: {{ $labels.reason }}"
          description: "etcd cannot start on it. Run {{ if $labels.claim }}kubectl mountgate status -n {{ $labels.namespace }}{{ else }}mountgate status on the node{{ end }}."
      - alert: MountgateMemberMissing
        expr: mountgate_member_verdict{verdict="MemberMissing"} == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Volume {{ or $labels.claim $labels.volume }} has lost its member"
          description: "etcd is held, or with onLoss warn may be running on it. Run {{ if $labels.claim }}kubectl mountgate status -n {{ $labels.namespace }}{{ else }}mountgate status on the node{{ end }}."
      - alert: MountgateMemberStale
        expr: mountgate_member_verdict{verdict="MemberStale"} == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Volume {{ or $labels.claim $labels.volume }} holds an old copy of its member"
          description: "etcd is held, or with onLoss warn may be running on it. Run {{ if $labels.claim }}kubectl mountgate status -n {{ $labels.namespace }}{{ else }}mountgate status on the node{{ end }}."
      - alert: MountgateMemberForeign
        expr: mountgate_member_verdict{verdict="MemberForeign"} == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Volume {{ or $labels.claim $labels.volume }} holds another node's member"
          description: "etcd is held, or with onLoss warn may be running on it. Run {{ if $labels.claim }}kubectl mountgate status -n {{ $labels.namespace }}{{ else }}mountgate status on the node{{ end }}."
      - alert: MountgateMemberDamaged
        expr: mountgate_member_verdict{verdict="MemberDamaged"} == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Volume {{ or $labels.claim $labels.volume }} holds a damaged member"
          description: "etcd is held, or with onLoss warn may be running on it. Run {{ if $labels.claim }}kubectl mountgate status -n {{ $labels.namespace }}{{ else }}mountgate status on the node{{ end }}."
      - alert: MountgateDataAtRisk
        expr: mountgate_volume_warning{reason=~"Rollback|Ungated|StrayManifest|ProbeHangs"} == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Volume {{ or $labels.claim $labels.volume }}: {{ $labels.reason }}"
          description: "The gate is not shut, but etcd's data may be at risk. Run {{ if $labels.claim }}kubectl mountgate status -n {{ $labels.namespace }}{{ else }}mountgate status on the node{{ end }}."
      - alert: MountgateNoEtcd
        expr: mountgate_etcd_serving == 0 and on (instance, volume) mountgate_volume_state{state="open"} == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The gate of {{ or $labels.claim $labels.volume }} is open, but its etcd does not serve"
          description: "Run {{ if $labels.claim }}kubectl mountgate status -n {{ $labels.namespace }}{{ else }}mountgate status --cluster on the node{{ end }}, and see etcd's log."
      - alert: MountgateEtcdAlarm
        expr: mountgate_etcd_alarm == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The cluster of {{ or $labels.claim $labels.volume }} takes no write: {{ $labels.alarm }}"
          description: "Run {{ if $labels.claim }}kubectl mountgate status -n {{ $labels.namespace }}{{ else }}mountgate status --cluster on the node{{ end }}."
      - alert: MountgateMembersDiffer
        # A slow read can hide the difference from one check.
        expr: max_over_time(mountgate_cluster_members_lacking_data[2m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "The members of {{ or $labels.claim $labels.volume }}'s cluster serve different data"
          description: "Run {{ if $labels.claim }}kubectl mountgate status -n {{ $labels.namespace }}{{ else }}mountgate status --cluster on the node{{ end }}, which names the member that has it all."
      - alert: MountgateTwoClusters
        expr: max_over_time(mountgate_cluster_replaced[2m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "The etcd of {{ or $labels.claim $labels.volume }} runs in a cluster that has been restored without it"
          description: "Run {{ if $labels.claim }}kubectl mountgate status -n {{ $labels.namespace }}{{ else }}mountgate status --cluster on the node{{ end }}."
      - alert: MountgateNearQuota
        expr: mountgate_etcd_database_bytes / mountgate_etcd_quota_bytes > 0.8
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The database of {{ or $labels.claim $labels.volume }} has {{ $value | humanizePercentage }} of its quota, at which writes stop"
          description: "Run {{ if $labels.claim }}kubectl mountgate defrag -n {{ $labels.namespace }}{{ else }}mountgate defrag {{ $labels.volume }} on the node{{ end }}."
      - alert: MountgateCannotAsk
        expr: mountgate_cluster_unknown_members > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Some members of {{ or $labels.claim $labels.volume }}'s cluster cannot be asked"
          description: "They may well serve, but a failure of theirs would go unseen. Run {{ if $labels.claim }}kubectl mountgate status -n {{ $labels.namespace }}{{ else }}mountgate status --cluster on the node{{ end }}."
      - alert: MountgateNoSpareMember
        # A cluster of one or two never has one.
        expr: mountgate_cluster_spare_members <= 0 and mountgate_cluster_voters > 2
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The cluster of {{ or $labels.claim $labels.volume }} can lose no more members"
          description: "Run {{ if $labels.claim }}kubectl mountgate status -n {{ $labels.namespace }}{{ else }}mountgate status --cluster on the node{{ end }}."
      - alert: MountgateLostAgain
        expr: mountgate_volume_warning{reason="RejoinRepeated"} == 1
        labels: {severity: critical}
        annotations:
          summary: "Volume {{ or $labels.claim $labels.volume }} has lost its member again, within an hour of a rejoin"
          description: "It is not replaced by itself again. Run {{ if $labels.claim }}kubectl mountgate status -n {{ $labels.namespace }}{{ else }}mountgate status on the node{{ end }}."
      - alert: MountgateBackupOld
        expr: mountgate_backup_age_seconds > 2 * mountgate_backup_interval_seconds
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Volume {{ or $labels.claim $labels.volume }} has no recent backup"
          description: "Two in a row have been missed. Run {{ if $labels.claim }}kubectl mountgate status -n {{ $labels.namespace }}{{ else }}mountgate status on the node{{ end }}."
      - alert: MountgateHistoryLags
        expr: mountgate_history_lag_seconds > 120
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.store }} history of volume {{ or $labels.claim $labels.volume }} is behind"
          description: "A restore from it would lose the latest changes. Run {{ if $labels.claim }}kubectl mountgate status -n {{ $labels.namespace }}{{ else }}mountgate status on the node{{ end }}."
      - alert: MountgateHistoryUnproved
        expr: mountgate_history_proof_age_seconds > on (instance, volume) group_left 2 * mountgate_backup_interval_seconds + 300
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.store }} history of volume {{ or $labels.claim $labels.volume }} has no recent trial restore"
          description: "Two in a row have failed or been missed. Run {{ if $labels.claim }}kubectl mountgate status -n {{ $labels.namespace }}{{ else }}mountgate status on the node{{ end }}."
      - alert: MountgateHistoryGap
        expr: mountgate_history_gaps > mountgate_history_gaps offset 30m
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.store }} history of volume {{ or $labels.claim $labels.volume }} has a new gap"
          description: "etcd was compacted while no change was being kept. The moments in the gap cannot be restored from this store."
      - alert: MountgateWarning
        expr: mountgate_volume_warning{reason!~"Rollback|Ungated|StrayManifest|ProbeHangs|RejoinRepeated|Member(Missing|Stale|Foreign|Damaged)"} == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Volume {{ or $labels.claim $labels.volume }}: {{ $labels.reason }}"
          description: "Run {{ if $labels.claim }}kubectl mountgate status -n {{ $labels.namespace }}{{ else }}mountgate status on the node{{ end }}."
      - alert: MountgateCallsFail
        expr: sum by (instance, method) (rate(mountgate_calls_total{code!="OK"}[10m])) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.method }} keeps failing"
          description: See the driver's log.
      - alert: MountgateDown
        expr: up{job=~".*mountgate.*"} == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: mountgate does not answer
          description: A running etcd is not affected, but it could not start again after a reboot.
