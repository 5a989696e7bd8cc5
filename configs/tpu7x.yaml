# One TPU7x slice on a reservation, with a training bucket, a checkpoint bucket and Ray.
name: tpu7x
project: example-project
zone: us-central1-c
pools:
  - name: train
    machine_type: tpu7x-standard-4t
    topology: 2x2x4 # 16 chips on 4 hosts, which JAX sees as 32 devices
    count: 1
    reservation: example-reservation
storage:
  - {name: data, kind: bucket, profile: training, mount: /data}
  - {name: ckpt, kind: bucket, profile: checkpointing, mount: /ckpt}
addons:
  ray: managed
