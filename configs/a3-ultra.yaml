# Two A3 Ultra nodes (16 H200s) on a reservation, each with nine extra NICs: one gVNIC and eight for RDMA.
# hightide installs NCCL's gIB plug-in, and jobs on the pool get the NICs.
name: a3-ultra
project: example-project
zone: europe-west1-b
extra_networks:
  - {name: gvnic, cidr: 172.16.0.0/18}
  - {name: rdma, kind: rdma, count: 8, cidr: 192.168.0.0/16} # split into eight /19 subnets
pools:
  - name: h200
    machine_type: a3-ultragpu-8g
    nodes: 2
    reservation: example-reservation
    gpu: {driver: latest}
    networks: [gvnic, rdma]
