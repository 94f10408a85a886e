---
# Prometheus rules for gpu_reset_metrics. While a run is under way its file has no containers, so they look back an hour.
groups:
  - name: cleanslate.gpu
    rules:
      - alert: GpuJobHung
        expr: last_over_time(cleanslate_gpu_jobs{state="hung"}[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: "A job hangs in container {{ $labels.vmid }} on {{ $labels.host }}; gpu_status.yml shows where"
      - alert: GpuContainerLeftDown
        expr: last_over_time(cleanslate_gpu_container_left_down[1h]) > 0
        labels: {severity: critical}
        annotations:
          summary: "A restart left container {{ $labels.vmid }} on {{ $labels.host }} down; the next reset starts it"
      - alert: GpuCardLost
        expr: last_over_time(cleanslate_gpu_container_broken_cards[1h]) > 0
        labels: {severity: critical}
        annotations:
          summary: "A card of container {{ $labels.vmid }} on {{ $labels.host }} is lost, unfit or unreadable"
      - alert: GpuRunMissing
        # A day, and two hours for the run itself.
        expr: >-
          time() - max(max_over_time(cleanslate_gpu_run_timestamp_seconds[26h])) > 26 * 3600
          or absent_over_time(cleanslate_gpu_run_timestamp_seconds[26h])
        labels: {severity: warning}
        annotations:
          summary: No run of cleanslate.gpu has finished for a day
