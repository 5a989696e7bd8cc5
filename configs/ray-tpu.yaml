# KubeRay on three autoscaled TPU pools: v6e single-host, v6e multi-host and TPU7x multi-host.
name: ray-tpu
project: example-project
zone: us-east5-a
cluster:
  zonal: true
pools:
  - name: tpu-v6e-singlehost
    machine_type: ct6e-standard-8t
    nodes: 1
    autoscale: {min: 0, max: 4}
  - name: tpu-v6e-multihost
    machine_type: ct6e-standard-4t
    topology: 4x4
    autoscale: {min: 0, max: 4}
  - name: tpu7x-multihost
    machine_type: tpu7x-standard-4t
    topology: 2x2x2
    policy: tpu7x-2x2x2-policy
    autoscale: {min: 0, max: 2}
addons:
  ray: managed # or `helm`, for cert-manager, the operator and the TPU webhook
