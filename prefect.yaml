# `prefect deploy --all` makes the same deployments as `hightide deploy`, for teams that keep theirs in a file.
# Set HIGHTIDE_WORK_POOL first. Workers must have hightide installed; deployments/Dockerfile builds such an image.
name: hightide
pull: [] # The flows are imported from the installed package.

definitions:
  deployment: &deployment
    name: hightide
    work_pool:
      name: "{{ $HIGHTIDE_WORK_POOL }}"
      job_variables:
        # image: us-docker.pkg.dev/example-project/images/hightide:0.1.0
        env:
          DO_NOT_TRACK: "1"
          PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY: "false"
          PREFECT_FLOWS_HEARTBEAT_FREQUENCY: "30"
          PREFECT_SERVER_ANALYTICS_ENABLED: "false"
          PREFECT_SERVER_EPHEMERAL_ENABLED: "false"
          PREFECT_TELEMETRY_ENABLE_RESOURCE_METRICS: "false"

deployments:
  - {<<: *deployment, tags: [for-people], entrypoint: hightide.flows.up.up}
  - {<<: *deployment, tags: [for-people], entrypoint: hightide.flows.validate.validate}
  - {<<: *deployment, tags: [for-people], entrypoint: hightide.flows.status.status}
  - {<<: *deployment, tags: [for-people], entrypoint: hightide.flows.down.down}
  - {<<: *deployment, tags: [for-people], entrypoint: hightide.flows.schedule.schedule}
  - {<<: *deployment, tags: [for-people], entrypoint: hightide.flows.unschedule.unschedule}
  - {<<: *deployment, tags: [for-people], entrypoint: hightide.flows.report.report}
  - {<<: *deployment, tags: [for-people], entrypoint: hightide.flows.batch.batch}
  - {<<: *deployment, tags: [run-by-hightide], entrypoint: hightide.flows.preflight.preflight}
  - {<<: *deployment, tags: [run-by-hightide], entrypoint: hightide.flows.stage.stage}
  - {<<: *deployment, tags: [run-by-hightide], entrypoint: hightide.flows.open.open_window}
  - {<<: *deployment, tags: [run-by-hightide], entrypoint: hightide.flows.watch.watch}
  - {<<: *deployment, tags: [run-by-hightide], entrypoint: hightide.flows.drain.drain}
  - {<<: *deployment, tags: [run-by-hightide], entrypoint: hightide.flows.close.close}
  - {<<: *deployment, tags: [run-by-hightide], entrypoint: hightide.flows.revive.revive, schedules: [{interval: 120}]}
