# Four TPU7x slices for a calendar-mode reservation, run unattended with `hightide schedule`.
name: llm-run
project: example-project
zone: us-central1-c
window:
  future_reservation: spring-block # or `start` and `end`; or `cron`, `duration` and `timezone`
  stage_before: 3h
  drain_before: 20m
  close_before: 5m
  # price_per_chip_hour: 8.40
  # alerts: {notify: [slack-webhook/ops]}
pools:
  - name: train
    machine_type: tpu7x-standard-4t
    topology: 4x4x4
    count: 4
    reservation: spring-block
storage:
  - {name: ckpt, kind: bucket, profile: checkpointing, mount: /ckpt}
