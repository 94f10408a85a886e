---
# For `awx import -f yaml <awx/schedule.yml`, once a job of "GPU watchdog" has succeeded. First set the value marked SET.
schedules:
  - name: Every five minutes
    rrule: DTSTART:20260101T000000Z RRULE:FREQ=MINUTELY;INTERVAL=5
    enabled: true
    unified_job_template: &watchdog
      name: GPU watchdog
      organization: {name: Default, type: organization}  # SET
      type: job_template
    natural_key: {name: Every five minutes, unified_job_template: *watchdog, type: schedule}
