# A shared cluster: who gets in, a check of your own on each slice, and training that starts once a slice passes.
name: team
project: example-project
zone: us-central1-c
cluster:
  extra: # Kubernetes learns of groups only through this one, which must contain them
    authenticatorGroupsConfig: {enabled: true, securityGroup: gke-security-groups@example.com}
pools:
  - {name: train, machine_type: tpu7x-standard-4t, topology: 2x2x2, count: 2, reservation: example-reservation}
storage:
  - {name: ckpt, kind: bucket, profile: checkpointing}
addons:
  kueue: true
access:
  - {members: ["group:research@example.com"], namespace: research}
  - {members: ["user:ada@example.com"], role: view}
jobs:
  - name: smoke
    run: check
    pool: train
    image: us-docker.pkg.dev/example-project/ml/trainer:v1
    command: [python3, train.py, --steps=10]
    timeout: 10m
  - name: pretrain
    run: workload
    pool: train
    image: us-docker.pkg.dev/example-project/ml/trainer:v1
    command: [python3, train.py, --checkpoints=/ckpt]
