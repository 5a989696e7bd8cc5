# Three A4X NVLink domains (216 GB200s), each pinned to a sub-block of one reservation.
# hightide installs NCCL's gIB plug-in and NVIDIA's DRA driver, and jobs on the pool get the NICs.
name: a4x
project: example-project
zone: us-central1-a
extra_networks:
  - {name: gvnic, cidr: 172.16.0.0/18}
  - {name: rdma, kind: rdma, count: 4, cidr: 192.168.0.0/16}
pools:
  - name: gpu-sb # the node pools are named gpu-sb-BLOCK-SUBBLOCK
    machine_type: a4x-highgpu-4g
    count: 3
    nodes: 18
    reservation: my-reservation
    sub_blocks: auto # or a map of KEY: my-reservation/reservationBlocks/B/reservationSubBlocks/S
    gpu: {driver: latest}
    networks: [gvnic, rdma]
