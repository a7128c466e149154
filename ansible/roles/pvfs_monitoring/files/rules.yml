# Prometheus's rules for pvfs. The scrape job must be named pvfs.
groups:
  - name: pvfs
    rules:
      - record: volume:pvfs_interrupts_per_request:ratio_rate5m
        expr: >-
          rate(pvfs_interrupts_total{volume!~"share:.*"}[5m])
          / (sum without (op) (rate(pvfs_requests_total[5m])) > 100)

      - alert: PvfsDaemonDown
        expr: up{job="pvfs"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "pvfsd on {{ $labels.instance }} does not answer"
          runbook: >-
            Guests wait for their disks, and lose nothing. Read pvfsd's log, mend what it names,
            and start it. If it runs, check --metrics and the firewall.

      - alert: PvfsReactorStuck
        expr: sum without (mode) (rate(pvfs_reactor_seconds_total[2m])) < 0.5
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The reactor on core {{ $labels.core }} of {{ $labels.instance }} has stopped"
          runbook: >-
            Its guests wait. Look in /proc/PID/task/*/stack for what blocks the reactor: an aio
            base, or guest RAM on disk. Then kill -9 pvfsd and start it; guests ride through.

      - alert: PvfsReactorSaturated
        expr: >-
          sum without (mode) (rate(pvfs_reactor_seconds_total{mode="busy"}[5m]))
          / sum without (mode) (rate(pvfs_reactor_seconds_total[5m])) > 0.9
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The reactor on core {{ $labels.core }} of {{ $labels.instance }} is saturated"
          runbook: >-
            Requests wait in their rings, where no histogram sees them. Add a core to --cores and
            restart pvfsd, or cap the busiest VM in pvfsctl top.

      - alert: PvfsVolumeOffline
        expr: pvfs_volume_online == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Volume {{ $labels.volume }} of VM {{ $labels.vm }} is offline"
          runbook: >-
            pvfsctl volume list gives the reason. Bring the drive back; pvfsd keeps trying, and
            the guest goes on by itself.

      - alert: PvfsIoErrors
        expr: increase(pvfs_request_errors_total[5m]) > 0 or increase(pvfs_queue_faults_total[5m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "Requests to volume {{ $labels.volume }} of VM {{ $labels.vm }} are failing"
          runbook: >-
            Run pvfsctl doctor and read pvfsd's log. A full pool or a failing drive affects several
            volumes; one volume alone points to its guest. Check the guest's file system afterwards.
            For share:NAME, look at the host's file system under it, and at its server's log.

      - alert: PvfsPoolFailed
        expr: pvfs_pool_failed == 1
        labels: {severity: critical}
        annotations:
          summary: "Pool {{ $labels.pool }} on {{ $labels.instance }} cannot write to its device"
          runbook: >-
            pvfsctl pool list gives the cause. Mend the drive, or free some space in the file system
            that holds the pool. pvfsd keeps trying, and needs a restart only if its log says that a
            flush failed. Then run pvfsctl pool check.

      - alert: PvfsMirrorDegraded
        expr: pvfs_pool_health{health="degraded"} == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Pool {{ $labels.pool }} on {{ $labels.instance }} has only one copy of its data"
          runbook: >-
            pvfsctl pool status names the drive and the cause. If it is only unplugged, plug it in,
            and it catches up. Otherwise run pvfsctl pool replace POOL OLD NEW. See "Replacing a
            drive" in docs/mirrors.md.

      - alert: PvfsMirrorRepairing
        expr: increase(pvfs_pool_repaired_blocks_total[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: "A drive of pool {{ $labels.pool }} on {{ $labels.instance }} could not read some blocks"
          runbook: >-
            They were written anew from the other drive, and nothing is lost. Run pvfsctl pool scrub.
            If it recurs, replace the drive, which pvfsctl pool status names.

      - alert: PvfsPoolDataDamaged
        expr: pvfs_pool_unreadable_blocks + pvfs_pool_differing_blocks > 0
        labels: {severity: critical}
        annotations:
          summary: "A scrub has found damaged data in pool {{ $labels.pool }} on {{ $labels.instance }}"
          runbook: >-
            pvfsctl pool status names the volumes. Restore those from a backup, or for blocks that
            differ choose a drive with pvfsctl pool scrub --trust. The next clean scrub ends the alert.

      # Thick volumes may take all of a pool and be safe, so only pools with thin ones count.
      - alert: PvfsPoolFilling
        expr: >-
          (
            pvfs_pool_available_bytes / pvfs_pool_size_bytes < 0.1
            or predict_linear(pvfs_pool_available_bytes[1h], 4 * 3600) < 0
          )
          and on (instance, pool) pvfs_volume_info{thin="true"}
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Pool {{ $labels.pool }} on {{ $labels.instance }} is filling"
          runbook: >-
            When it is full, thin volumes' writes to new space fail. Delete snapshots and unused
            volumes, run fstrim in the guests, or enlarge the device and run pvfsctl pool grow.

      - alert: PvfsBackupOverdue
        expr: time() - pvfs_vm_backup_due_timestamp_seconds > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The backup of VM {{ $labels.vm }} on {{ $labels.instance }} is overdue"
          runbook: >-
            journalctl -u 'pvfs-backup-*' says why the last one failed, and systemctl list-timers
            whether one is planned. Mend that, and start its service. For a VM that needs no more
            backups, remove its schedule, or run pvfsctl vm set VM --backup-max-age off.

      - alert: PvfsJobFailed
        expr: increase(pvfs_job_failures_total[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: "A backup, a move or another job has failed on {{ $labels.instance }}"
          runbook: >-
            pvfsctl job list --ended names the job and the cause, such as a full pool. Mend that,
            and run its command again, which also removes what the failed one left.

      - alert: PvfsDriveWearingOut
        expr: >-
          pvfs_drive_wear_ratio >= 0.9 or pvfs_drive_critical_warning != 0
          or increase(pvfs_drive_media_errors_total[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: "Drive {{ $labels.device }} on {{ $labels.instance }} is worn or failing"
          runbook: >-
            A pool dies with its drive. rpc.py bdev_nvme_get_controller_health_info has the whole
            log. Export the volumes, and replace the drive.

      - alert: PvfsLatencyTargetMissed
        expr: >-
          sum without (volume) (rate(pvfs_late_requests_total[5m]))
          / sum without (volume, op) (rate(pvfs_requests_total{op=~"read|write", volume!~"share:.*"}[5m]))
          > 0.02
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "VM {{ $labels.vm }} misses its latency target"
          runbook: >-
            The VM's dashboard shows where the time goes. For a neighbour, raise this VM's priority.
            For its cap, raise that. For the drive, the target is below what the drive can do.

      # Only a guest that has polled in the past day: the stock driver always takes interrupts.
      - alert: PvfsGuestBackOnInterrupts
        expr: >-
          volume:pvfs_interrupts_per_request:ratio_rate5m > 0.5
          and min_over_time(volume:pvfs_interrupts_per_request:ratio_rate5m[1d]) < 0.05
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "VM {{ $labels.vm }} takes interrupts again for volume {{ $labels.volume }}"
          runbook: >-
            In the guest, look for /dev/vdpvfs*. If there is none, a new kernel lacks the module.
            If there is, its vCPUs are busy with other work: add one, or use strict mode.
