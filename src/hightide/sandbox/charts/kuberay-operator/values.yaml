image:
  repository: stand-in/kuberay-operator
  tag: v1.7.0
