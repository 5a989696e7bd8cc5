# Your own manifests and charts, applied in order before the checks. Here they bring the GPU driver.
name: own-software
project: example-project
zone: us-central1-a
pools:
  - name: l4
    machine_type: g2-standard-8
    gpu: {driver: manual} # no driver from GKE, and secure boot off
install:
  - name: driver
    url: https://raw.githubusercontent.com/GoogleCloudPlatform/container-engine-accelerators/feb27ef33e5fdf1b8ec7dafbf4cf527ee400278a/nvidia-driver-installer/cos/daemonset-preloaded.yaml
  - name: settings # or `file: settings.yaml`
    namespace: monitoring
    objects:
      - {apiVersion: v1, kind: Namespace, metadata: {name: monitoring}}
      - {apiVersion: v1, kind: ConfigMap, metadata: {name: site}, data: {team: vision}}
  - name: metrics
    namespace: monitoring
    chart: kube-state-metrics
    repo: https://prometheus-community.github.io/helm-charts
    version: 5.27.0
    values: {replicas: 1}
