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
  - {<<: *deployment, entrypoint: hightide.flows.up.up}
  - {<<: *deployment, entrypoint: hightide.flows.validate.validate}
  - {<<: *deployment, entrypoint: hightide.flows.down.down}
  - {<<: *deployment, entrypoint: hightide.flows.preflight.preflight}
  - {<<: *deployment, entrypoint: hightide.flows.stage.stage}
  - {<<: *deployment, entrypoint: hightide.flows.open.open_window}
  - {<<: *deployment, entrypoint: hightide.flows.watch.watch}
  - {<<: *deployment, entrypoint: hightide.flows.drain.drain}
  - {<<: *deployment, entrypoint: hightide.flows.close.close}
  - {<<: *deployment, entrypoint: hightide.flows.batch.batch}
  - {<<: *deployment, entrypoint: hightide.flows.revive.revive, schedules: [{interval: 120}]}
