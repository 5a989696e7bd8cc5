# CPU pools: local SSDs both ways, a boot disk, a taint, autoscaling over two zones and compact placement.
name: cpus
project: example-project
zone: us-central1-a
pools:
  - name: scratch
    machine_type: n2d-standard-2
    local_ssd: {count: 1} # behind emptyDir volumes
  - name: raw
    machine_type: n2-standard-8
    local_ssd: {mode: block, count: 2}
    disk: {type: pd-ssd, size_gb: 200}
  - name: elastic
    machine_type: n2-standard-8
    zones: [us-central1-a, us-central1-b]
    autoscale: {min: 0, max: 10} # in each zone
    taints: [{key: user-workload, value: "true"}]
  - name: mpi
    machine_type: c2-standard-60
    nodes: 2
    placement: compact
