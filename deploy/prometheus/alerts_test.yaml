rule_files: [alerts.yaml]
tests:
  - interval: 1m
    input_series:
      # b's mount is lost and restored; c's second pod is refused while its gate is open.
      - {series: 'mountgate_volume_refusal{instance="n",volume="a",reason="WrongDisk"}', values: 1x10}
      - {series: 'mountgate_volume_state{instance="n",volume="a",state="shut"}', values: 1x10}
      - {series: 'mountgate_volume_refusal{instance="n",volume="b",reason="MountLost"}', values: 1 1 stale}
      - {series: 'mountgate_volume_state{instance="n",volume="b",state="shut"}', values: 1 1 0x8}
      - {series: 'mountgate_volume_refusal{instance="n",volume="c",reason="AlreadyPublished"}', values: 1x10}
      - {series: 'mountgate_volume_state{instance="n",volume="c",state="shut"}', values: 0x10}
      - {series: 'mountgate_volume_warning{instance="n",volume="a",reason="Ungated"}', values: 1x20}
      - {series: 'mountgate_volume_warning{instance="n",volume="a",reason="Paused"}', values: 1x20}
      - {series: 'mountgate_volume_warning{instance="n",volume="stale",reason="MemberStale"}', values: 1x20}
      - {series: 'mountgate_member_verdict{instance="n",volume="missing",verdict="MemberMissing"}', values: 1x10}
      - {series: 'mountgate_member_verdict{instance="n",volume="a",verdict="MemberMissing"}', values: 0x10}
      - {series: 'mountgate_member_verdict{instance="n",volume="stale",verdict="MemberStale"}', values: 1x10}
      - {series: 'mountgate_member_verdict{instance="n",volume="a",verdict="MemberStale"}', values: 0x10}
      - {series: 'mountgate_member_verdict{instance="n",volume="foreign",verdict="MemberForeign"}', values: 1x10}
      - {series: 'mountgate_member_verdict{instance="n",volume="a",verdict="MemberForeign"}', values: 0x10}
      - {series: 'mountgate_member_verdict{instance="n",volume="damaged",verdict="MemberDamaged"}', values: 1x10}
      - {series: 'mountgate_member_verdict{instance="n",volume="a",verdict="MemberDamaged"}', values: 0x10}
      - {series: 'mountgate_calls_total{instance="n",method="NodeUnstageVolume",code="Unavailable"}', values: 0+1x45}
      - {series: 'mountgate_calls_total{instance="n",method="NodePublishVolume",code="OK"}', values: 0+1x45}
      - {series: 'up{instance="n",job="mountgate"}', values: 0x15}
      - {series: 'mountgate_volume_warning{instance="n",volume="again",reason="RejoinRepeated"}', values: 1x20}
      - {series: 'mountgate_backup_age_seconds{instance="n",volume="none"}', values: Inf+0x20}
      - {series: 'mountgate_backup_interval_seconds{instance="n",volume="none"}', values: 3600x20}
      - {series: 'mountgate_backup_age_seconds{instance="n",volume="late"}', values: 4000+60x20}
      - {series: 'mountgate_backup_interval_seconds{instance="n",volume="late"}', values: 3600x20}
      - {series: 'mountgate_backup_age_seconds{instance="n",volume="by-hand"}', values: 90000x20}
      - {series: 'mountgate_volume_state{instance="n",volume="idle",state="open"}', values: 1x10}
      - {series: 'mountgate_etcd_serving{instance="n",volume="idle"}', values: 0x10}
      - {series: 'mountgate_volume_state{instance="n",volume="a",state="open"}', values: 0x10}
      - {series: 'mountgate_etcd_serving{instance="n",volume="a"}', values: 0x10}
      - {series: 'mountgate_cluster_spare_members{instance="n",volume="a"}', values: 0x10}
      - {series: 'mountgate_cluster_voters{instance="n",volume="a"}', values: 3x10}
      - {series: 'mountgate_cluster_spare_members{instance="n",volume="lone"}', values: 0x10}
      - {series: 'mountgate_cluster_voters{instance="n",volume="lone"}', values: 1x10}
      - {series: 'mountgate_etcd_alarm{instance="n",volume="full",alarm="NOSPACE"}', values: 1x10}
      - {series: 'mountgate_etcd_alarm{instance="n",volume="full",alarm="CORRUPT"}', values: 0x10}
      - {series: 'mountgate_cluster_members_lacking_data{instance="n",volume="split"}', values: 2 2 0 2x7}
      - {series: 'mountgate_cluster_members_lacking_data{instance="n",volume="a"}', values: 0x10}
      - {series: 'mountgate_cluster_unknown_members{instance="n",volume="barred"}', values: 2x20}
      - {series: 'mountgate_cluster_unknown_members{instance="n",volume="a"}', values: 0x20}
      - {series: 'mountgate_cluster_replaced{instance="n",volume="old"}', values: 1x10}
      - {series: 'mountgate_cluster_replaced{instance="n",volume="a"}', values: 0x10}
      - {series: 'mountgate_etcd_database_bytes{instance="n",volume="full"}', values: 85x10}
      - {series: 'mountgate_etcd_database_bytes{instance="n",volume="a"}', values: 79x10}
      - {series: 'mountgate_etcd_quota_bytes{instance="n",volume="full"}', values: 100x10}
      - {series: 'mountgate_etcd_quota_bytes{instance="n",volume="a"}', values: 100x10}
    alert_rule_test:
      - eval_time: 1m
        alertname: MountgateTwoClusters
        exp_alerts:
          - exp_labels: {severity: critical, instance: "n", volume: old}
            exp_annotations:
              summary: The etcd of old runs in a cluster that has been restored without it
              description: Run mountgate status --cluster on the node.
      - eval_time: 6m
        alertname: MountgateNearQuota
        exp_alerts:
          - exp_labels: {severity: warning, instance: "n", volume: full}
            exp_annotations:
              summary: The database of full has 85% of its quota, at which writes stop
              description: Run mountgate defrag full on the node.
      - eval_time: 2m
        alertname: MountgateEtcdAlarm
        exp_alerts:
          - exp_labels: {severity: critical, instance: "n", volume: full, alarm: NOSPACE}
            exp_annotations:
              summary: "The cluster of full takes no write: NOSPACE"
              description: Run mountgate status --cluster on the node.
      - eval_time: 2m
        alertname: MountgateMembersDiffer
        exp_alerts:
          - exp_labels: {severity: critical, instance: "n", volume: split}
            exp_annotations:
              summary: The members of split's cluster serve different data
              description: Run mountgate status --cluster on the node, which names the member that has it all.
      - eval_time: 16m
        alertname: MountgateCannotAsk
        exp_alerts:
          - exp_labels: {severity: warning, instance: "n", volume: barred}
            exp_annotations:
              summary: Some members of barred's cluster cannot be asked
              description: They may well serve, but a failure of theirs would go unseen. Run mountgate status --cluster on the node.
      - eval_time: 6m
        alertname: MountgateNoEtcd
        exp_alerts:
          - exp_labels: {severity: critical, instance: "n", volume: idle}
            exp_annotations:
              summary: The gate of idle is open, but its etcd does not serve
              description: Run mountgate status --cluster on the node, and see etcd's log.
      - eval_time: 6m
        alertname: MountgateNoSpareMember
        exp_alerts:
          - exp_labels: {severity: critical, instance: "n", volume: a}
            exp_annotations:
              summary: The cluster of a can lose no more members
              description: Run mountgate status --cluster on the node.
      - eval_time: 1m
        alertname: MountgateLostAgain
        exp_alerts:
          - exp_labels: {severity: critical, instance: "n", volume: again, reason: RejoinRepeated}
            exp_annotations:
              summary: Volume again has lost its member again, within an hour of a rejoin
              description: It is not replaced by itself again. Run mountgate status on the node.
      - eval_time: 16m
        alertname: MountgateBackupOld
        exp_alerts:
          - exp_labels: {severity: warning, instance: "n", volume: none}
            exp_annotations:
              summary: Volume none has no recent backup
              description: Two in a row have been missed. Run mountgate status on the node.
      - {eval_time: 2m, alertname: MountgateGateShut, exp_alerts: []}
      - eval_time: 4m
        alertname: MountgateGateShut
        exp_alerts:
          - exp_labels: {severity: critical, instance: "n", volume: a, reason: WrongDisk}
            exp_annotations:
              summary: "Volume a is refused: WrongDisk"
              description: etcd cannot start on it. Run mountgate status on the node.
      - eval_time: 2m
        alertname: MountgateDataAtRisk
        exp_alerts:
          - exp_labels: {severity: critical, instance: "n", volume: a, reason: Ungated}
            exp_annotations:
              summary: "Volume a: Ungated"
              description: The gate is not shut, but etcd's data may be at risk. Run mountgate status on the node.
      - eval_time: 2m
        alertname: MountgateMemberMissing
        exp_alerts:
          - exp_labels: {severity: critical, instance: "n", volume: missing, verdict: MemberMissing}
            exp_annotations:
              summary: Volume missing has lost its member
              description: etcd is held, or with onLoss warn may be running on it. Run mountgate status on the node.
      - eval_time: 2m
        alertname: MountgateMemberStale
        exp_alerts:
          - exp_labels: {severity: critical, instance: "n", volume: stale, verdict: MemberStale}
            exp_annotations:
              summary: Volume stale holds an old copy of its member
              description: etcd is held, or with onLoss warn may be running on it. Run mountgate status on the node.
      - eval_time: 2m
        alertname: MountgateMemberForeign
        exp_alerts:
          - exp_labels: {severity: critical, instance: "n", volume: foreign, verdict: MemberForeign}
            exp_annotations:
              summary: Volume foreign holds another node's member
              description: etcd is held, or with onLoss warn may be running on it. Run mountgate status on the node.
      - eval_time: 2m
        alertname: MountgateMemberDamaged
        exp_alerts:
          - exp_labels: {severity: critical, instance: "n", volume: damaged, verdict: MemberDamaged}
            exp_annotations:
              summary: Volume damaged holds a damaged member
              description: etcd is held, or with onLoss warn may be running on it. Run mountgate status on the node.
      - eval_time: 16m
        alertname: MountgateWarning
        exp_alerts:
          - exp_labels: {severity: warning, instance: "n", volume: a, reason: Paused}
            exp_annotations: {summary: "Volume a: Paused", description: Run mountgate status on the node.}
      - eval_time: 40m
        alertname: MountgateCallsFail
        exp_alerts:
          - exp_labels: {severity: warning, instance: "n", method: NodeUnstageVolume}
            exp_annotations: {summary: NodeUnstageVolume keeps failing, description: See the driver's log.}
      - eval_time: 11m
        alertname: MountgateDown
        exp_alerts:
          - exp_labels: {severity: warning, instance: "n", job: mountgate}
            exp_annotations:
              summary: mountgate does not answer
              description: A running etcd is not affected, but it could not start again after a reboot.
  - name: a StatefulSet's member goes by its claim
    interval: 1m
    input_series:
      - {series: 'mountgate_member_verdict{instance="p",volume="etcd-0",namespace="store",claim="data-etcd-0",verdict="MemberMissing"}', values: 1x10}
    alert_rule_test:
      - eval_time: 2m
        alertname: MountgateMemberMissing
        exp_alerts:
          - exp_labels: {severity: critical, instance: p, volume: etcd-0, namespace: store, claim: data-etcd-0, verdict: MemberMissing}
            exp_annotations:
              summary: Volume data-etcd-0 has lost its member
              description: etcd is held, or with onLoss warn may be running on it. Run kubectl mountgate status -n store.
  - name: a history that lags, is not proved, and has a new gap
    interval: 1m
    input_series:
      - {series: 'mountgate_history_lag_seconds{instance="n",volume="a",store="remote"}', values: 0+60x60}
      - {series: 'mountgate_history_lag_seconds{instance="n",volume="a",store="local"}', values: 1x60}
      - {series: 'mountgate_history_proof_age_seconds{instance="n",volume="a",store="remote"}', values: 7500+60x60}
      - {series: 'mountgate_history_proof_age_seconds{instance="n",volume="a",store="local"}', values: 3000+60x60}
      - {series: 'mountgate_backup_interval_seconds{instance="n",volume="a"}', values: 3600x60}
      - {series: 'mountgate_history_gaps{instance="n",volume="a",store="remote"}', values: 1x60}
      - {series: 'mountgate_history_gaps{instance="n",volume="a",store="local"}', values: 0x35 1x25}
    alert_rule_test:
      - eval_time: 10m
        alertname: MountgateHistoryLags
        exp_alerts:
          - exp_labels: {severity: warning, instance: "n", volume: a, store: remote}
            exp_annotations:
              summary: The remote history of volume a is behind
              description: A restore from it would lose the latest changes. Run mountgate status on the node.
      - eval_time: 20m
        alertname: MountgateHistoryUnproved
        exp_alerts:
          - exp_labels: {severity: warning, instance: "n", volume: a, store: remote}
            exp_annotations:
              summary: The remote history of volume a has no recent trial restore
              description: Two in a row have failed or been missed. Run mountgate status on the node.
      - eval_time: 40m
        alertname: MountgateHistoryGap
        exp_alerts:
          - exp_labels: {severity: warning, instance: "n", volume: a, store: local}
            exp_annotations:
              summary: The local history of volume a has a new gap
              description: etcd was compacted while no change was being kept. The moments in the gap cannot be restored from this store.
