# Two A3 Mega nodes (16 H100s) with eight extra VPCs for GPUDirect-TCPXO.
# hightide installs the NCCL plug-in, and jobs on the pool get the NICs.
name: a3-mega
project: example-project
zone: us-central1-c
extra_networks:
  - {name: gpu, count: 8, cidr: 172.16.0.0/12, prefix_length: 16, mtu: 8244}
pools:
  - name: h100
    machine_type: a3-megagpu-8g
    nodes: 2
    reservation: example-reservation
    gpu: {driver: latest}
    networks: [gpu]
