# Each TPU generation, on one host and on several. No one zone has them all: keep the pools that yours has.
name: tpu-generations
project: example-project
zone: us-central1-a
pools:
  - {name: v4-host, machine_type: ct4p-hightpu-4t}
  - {name: v4-slice, machine_type: ct4p-hightpu-4t, topology: 2x2x2}
  - {name: v5e-host, machine_type: ct5lp-hightpu-1t, nodes: 2} # two slices of one chip
  - {name: v5e-slice, machine_type: ct5lp-hightpu-4t, topology: 2x4, capacity: spot}
  - {name: v5p-host, machine_type: ct5p-hightpu-4t}
  - {name: v5p-slice, machine_type: ct5p-hightpu-4t, topology: 2x2x2}
  - {name: v6e-host, machine_type: ct6e-standard-8t}
  - {name: v6e-slice, machine_type: ct6e-standard-4t, topology: 4x4, networks: auto} # GKE adds the NICs
  - {name: v6e-flex, machine_type: ct6e-standard-4t, topology: 4x4, capacity: flex-start}
  - {name: tpu7x-host, machine_type: tpu7x-standard-4t}
  - {name: tpu7x-slice, machine_type: tpu7x-standard-4t, topology: 2x2x2}
