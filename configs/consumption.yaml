# A pool for each way to get machines. Keep the ones that you need.
name: consumption
project: example-project
zone: us-central1-a
pools:
  - {name: on-demand, machine_type: g2-standard-4} # uses no reservation
  - {name: spot, machine_type: a3-highgpu-1g, capacity: spot}
  - name: flex # empty until a pod asks
    machine_type: a3-highgpu-2g
    capacity: flex-start
    autoscale: {max: 4}
    max_run: 12h
  - name: queued # empty until a ProvisioningRequest asks
    machine_type: a3-highgpu-8g
    capacity: queued
    autoscale: {max: 4}
  - {name: any, machine_type: g2-standard-8, capacity: any-reservation}
  - {name: specific, machine_type: a2-ultragpu-1g, reservation: example-reservation}
  - {name: shared, machine_type: a2-highgpu-1g, reservation: projects/owner-project/reservations/shared}
  - name: block
    machine_type: a4-highgpu-8g
    reservation: dense/reservationBlocks/dense-block-0001
  - name: sub-block
    machine_type: a4-highgpu-8g
    reservation: dense/reservationBlocks/dense-block-0002/reservationSubBlocks/dense-block-0002-subblock-0001
  - name: pinned # the node pools pinned-left and pinned-right; a4x.yaml has hightide choose
    machine_type: a4-highgpu-8g
    reservation: dense
    sub_blocks:
      left: dense/reservationBlocks/dense-block-0003/reservationSubBlocks/dense-block-0003-subblock-0001
      right: dense/reservationBlocks/dense-block-0003/reservationSubBlocks/dense-block-0003-subblock-0002
checks:
  empty_pools: skip # `wake` starts a node of `flex` to check it
