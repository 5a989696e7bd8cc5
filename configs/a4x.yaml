# Three A4X NVLink domains (216 GB200s), each pinned to a sub-block of one reservation.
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
install:
  - name: nccl-rdma
    url: https://raw.githubusercontent.com/GoogleCloudPlatform/container-engine-accelerators/ac1d3113ccc6bba3a617fdfa5caf4e526342845f/gpudirect-rdma/nccl-rdma-installer-a4x.yaml
  - name: dra-quota # GKE admits pods of a critical priority only where a quota covers them
    namespace: nvidia-dra
    objects:
      - {apiVersion: v1, kind: Namespace, metadata: {name: nvidia-dra}}
      - apiVersion: v1
        kind: ResourceQuota
        metadata: {name: critical-pods}
        spec:
          hard: {pods: "100"} # at least one more than there are nodes
          scopeSelector:
            matchExpressions:
              - {scopeName: PriorityClass, operator: In, values: [system-node-critical, system-cluster-critical]}
  - name: nvidia-dra-driver-gpu # for NVLink between nodes
    namespace: nvidia-dra
    chart: nvidia-dra-driver-gpu
    repo: https://helm.ngc.nvidia.com/nvidia
    version: v25.3.0
    values:
      nvidiaDriverRoot: /home/kubernetes/bin/nvidia
      resources: {gpus: {enabled: false}} # GKE's device plug-in goes on serving the GPUs themselves
      kubeletPlugin:
        tolerations: [{operator: Exists, effect: NoSchedule}]
        affinity:
          nodeAffinity:
            requiredDuringSchedulingIgnoredDuringExecution:
              nodeSelectorTerms:
                - matchExpressions: [{key: cloud.google.com/gke-accelerator, operator: In, values: [nvidia-gb200]}]
