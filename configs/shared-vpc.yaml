# Two A3 High nodes (16 H100s) whose five VPCs belong to a Shared VPC's host project. hightide changes none of them.
name: shared-vpc
project: example-project
zone: us-central1-c
network:
  existing: true
  project: host-project
  name: shared
  subnet: ml-us-central1
  pods_range: ml-pods
  services_range: ml-services
extra_networks:
  - name: gpu
    existing: true
    project: host-project
    network: gpudirect # gpudirect-0 to gpudirect-3, with the subnets gpudirect-0-subnet and so on
    count: 4
pools:
  - name: h100
    machine_type: a3-highgpu-8g
    nodes: 2
    reservation: projects/owner-project/reservations/shared
    gpu: {driver: latest}
    networks: [gpu]
install:
  - name: nccl-tcpx
    url: https://raw.githubusercontent.com/GoogleCloudPlatform/container-engine-accelerators/204a57cb807ec5f440811607cead422e3c65d987/gpudirect-tcpx/nccl-tcpx-installer.yaml
  - name: nccl-config
    url: https://raw.githubusercontent.com/GoogleCloudPlatform/container-engine-accelerators/204a57cb807ec5f440811607cead422e3c65d987/gpudirect-tcpx/nccl-config.yaml
  - name: device-injector
    url: https://raw.githubusercontent.com/GoogleCloudPlatform/container-engine-accelerators/204a57cb807ec5f440811607cead422e3c65d987/nri_device_injector/nri-device-injector.yaml
