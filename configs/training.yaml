# MaxText as one job over four TPU7x slices, through dead hosts and from one reservation to the next.
name: pretrain
project: example-project
zone: us-central1-c
window:
  future_reservation: [week1, week2]
  # alerts: {notify: [slack-webhook/ops]}
pools:
  - name: train
    machine_type: tpu7x-standard-4t
    topology: 4x4x4
    count: 4
    reservation: week1
storage:
  - {name: ckpt, kind: bucket, profile: checkpointing, mount: /ckpt}
jobs:
  - name: llama
    run: workload
    pool: train
    slices: all
    image: us-docker.pkg.dev/example-project/images/maxtext:1 # your build of MaxText
    command:
      - python3
      - -m
      - maxtext.trainers.pre_train.train
      - model_name=llama3.1-8b
      - dataset_type=synthetic
      - steps=100000
      - base_output_directory=/ckpt
      - run_name=llama # the same name resumes
      - checkpoint_period=200
      - enable_autocheckpoint=true # without it, MaxText stops on SIGTERM and saves nothing
      - jax_cache_dir=/ckpt/cache # so that new pods need not compile again
    checkpoints: /ckpt/llama/checkpoints
    stall_after: 30m
