# Two TPU7x slices with every kind of storage, Kueue and JobSet. `down` keeps the data, and the next `up` mounts it again.
name: tpu7x-advanced
project: example-project
zone: us-central1-c
pools:
  - name: train
    machine_type: tpu7x-standard-4t
    topology: 2x2x2
    count: 2
    reservation: example-reservation
storage:
  - {name: data, kind: bucket, profile: training, hierarchical: true}
  - {name: ckpt, kind: bucket, profile: checkpointing, hierarchical: true}
  - {name: lustre, kind: lustre, throughput: 500, size_gib: 18000}
  - {name: home, kind: filestore, tier: basic-ssd, size_gib: 2560}
  - {name: disk, kind: hyperdisk, size_gib: 100, iops: 7000, throughput_mibps: 250}
addons:
  kueue: true
  jobset: true
