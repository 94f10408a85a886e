---
# Prometheus rules for gpu_reset_metrics. While a run is under way its file has no containers, so they look back an hour.
groups:
  - name: cleanslate.gpu
    rules:
      # A file stays after its playbook has stopped running. Once it is older than a day, it raises no alert.
      - record: cleanslate_gpu:recent_playbook
        expr: time() - max by (playbook) (max_over_time(cleanslate_gpu_run_timestamp_seconds[26h])) < 26 * 3600
      - alert: GpuJobHung
        expr: last_over_time(cleanslate_gpu_jobs{state="hung"}[1h]) > 0 and on (playbook) cleanslate_gpu:recent_playbook
        labels: {severity: warning}
        annotations:
          summary: "A job hangs in container {{ $labels.vmid }} on {{ $labels.host }}; gpu_status.yml shows where"
      - alert: GpuCardsUnused
        expr: last_over_time(cleanslate_gpu_job_unused_seconds[1h]) > 2 * 3600 and on (playbook) cleanslate_gpu:recent_playbook
        labels: {severity: warning}
        annotations:
          summary: "A job in container {{ $labels.vmid }} on {{ $labels.host }} has left its cards unused for two hours"
      - alert: GpuWatchdogGaveUp
        expr: last_over_time(cleanslate_gpu_runs_given_up[1h]) > 0 and on (playbook) cleanslate_gpu:recent_playbook
        labels: {severity: warning}
        annotations:
          summary: "A run in container {{ $labels.vmid }} on {{ $labels.host }} is stuck or dead, and is not started again"
      - alert: GpuContainerLeftDown
        expr: last_over_time(cleanslate_gpu_container_left_down[1d]) > 0 and on (playbook) cleanslate_gpu:recent_playbook
        labels: {severity: critical}
        annotations:
          summary: "A restart left container {{ $labels.vmid }} on {{ $labels.host }} down; the next reset starts it"
      - alert: GpuCardLost
        # A run that cannot read the cards exports no figure, so the last one stands.
        expr: last_over_time(cleanslate_gpu_container_broken_cards[1d]) > 0 and on (playbook) cleanslate_gpu:recent_playbook
        labels: {severity: critical}
        annotations:
          summary: "A card of container {{ $labels.vmid }} on {{ $labels.host }} is lost, unfit or unreadable"
      - alert: GpuCardsUnverified
        expr: last_over_time(cleanslate_gpu_container_unverifiable[1h]) > 0 and on (playbook) cleanslate_gpu:recent_playbook
        labels: {severity: critical}
        annotations:
          summary: "The cards of container {{ $labels.vmid }} on {{ $labels.host }} cannot be read; NVML may hang"
      - alert: GpuNodeUnreachable
        expr: >-
          min by (host) (last_over_time(cleanslate_gpu_host_reachable[1h]) and on (playbook) cleanslate_gpu:recent_playbook) == 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.host }} did not answer"
      - alert: GpuRunFailed
        expr: last_over_time(cleanslate_gpu_run_failed[1h]) > 0 and on (playbook) cleanslate_gpu:recent_playbook
        labels: {severity: warning}
        annotations:
          summary: "The last run of {{ $labels.playbook }} has failed"
      - alert: GpuRunMissing
        # A day, and two hours for the run itself. Only a playbook that has run on three days of the last week is expected.
        expr: >-
          time() - max by (playbook) (max_over_time(cleanslate_gpu_run_timestamp_seconds[7d])) > 26 * 3600
          and changes(floor(max by (playbook) (cleanslate_gpu_run_timestamp_seconds) / 86400)[7d:1h]) >= 2
        labels: {severity: warning}
        annotations:
          summary: "No run of cleanslate.gpu {{ $labels.playbook }} has finished for a day"
      - alert: GpuWatchdogMissing
        # Remove this rule if you run no watchdog.
        expr: >-
          time() - max(max_over_time(cleanslate_gpu_run_timestamp_seconds{playbook="watchdog"}[1h])) > 3600
          or absent_over_time(cleanslate_gpu_run_timestamp_seconds{playbook="watchdog"}[1h])
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: No pass of the watchdog has finished for an hour
