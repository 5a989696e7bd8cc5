# For a strict organisation: a Shared VPC with no way out, existing accounts, your own key and a mirror.
name: locked-down
project: example-project
zone: us-central1-c
network:
  existing: true
  project: host-project
  name: shared
  subnet: ml-us-central1 # with the secondary ranges `pods` and `services`
  nat: false
accounts:
  nodes: {existing: gke-nodes@example-project.iam.gserviceaccount.com}
  workload: {existing: trainer@example-project.iam.gserviceaccount.com}
encryption_key: projects/key-project/locations/us-central1/keyRings/ml/cryptoKeys/cluster
mirror: us-central1-docker.pkg.dev/example-project/mirror
pools:
  - {name: train, machine_type: tpu7x-standard-4t, topology: 2x2x2, reservation: example-reservation}
addons:
  jobset: true
