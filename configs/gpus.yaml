# A pool for each way to get GPUs: whole, partitioned, shared and attached. Keep the ones that you need.
name: gpus
project: example-project
zone: us-central1-a
pools:
  - name: a100 # A2, A3, A4, G2 and G4 machine types imply their GPUs
    machine_type: a2-highgpu-2g
    nodes: 2
    placement: compact
  - name: a100-mig
    machine_type: a2-highgpu-1g
    gpu: {partition: 1g.5gb} # seven parts
  - name: a100-shared
    machine_type: a2-highgpu-1g
    gpu: {partition: 1g.5gb, sharing: time-sharing, clients: 3} # seven parts for three pods each
  - name: l4-mps
    machine_type: g2-standard-8
    gpu: {sharing: mps, clients: 4, driver: latest}
  - name: rtx
    machine_type: g4-standard-48
    labels: {team: vision}
    taints: [{key: team, value: vision}]
  - name: t4
    machine_type: n1-standard-16
    gpu: {type: nvidia-tesla-t4, count: 2}
    autoscale: {min: 1, max: 4}
