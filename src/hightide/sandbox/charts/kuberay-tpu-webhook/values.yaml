tpuWebhook:
  namespace:
    name: ray-system
  image:
    repository: stand-in/kuberay-tpu-webhook
    tag: v1.3.1
