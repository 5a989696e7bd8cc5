apiVersion: apps/v1
kind: Deployment
metadata:
  name: nvidia-dra-driver-gpu-controller
  namespace: {{ .Release.Namespace }}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: nvidia-dra-driver-gpu
  template:
    metadata:
      labels:
        app.kubernetes.io/name: nvidia-dra-driver-gpu
      annotations: {{ toJson .Values.controller.podAnnotations }}
    spec:
      containers:
        - name: stand-in
          image: stand-in/k8s-dra-driver-gpu:v25.8.1
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: compute-domain-default-channel.nvidia.com
spec:
  selectors:
    - cel: {expression: device.driver == "compute-domain.nvidia.com"}
