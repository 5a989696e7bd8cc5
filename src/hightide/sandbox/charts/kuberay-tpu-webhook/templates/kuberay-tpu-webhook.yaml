{{- $namespace := .Values.tpuWebhook.namespace.name }}
apiVersion: v1
kind: Namespace
metadata:
  name: {{ $namespace }}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: selfsigned-issuer
  namespace: {{ $namespace }}
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: kuberay-tpu-webhook-certs
  namespace: {{ $namespace }}
spec:
  secretName: kuberay-tpu-webhook-certs
  dnsNames: ["kuberay-tpu-webhook.{{ $namespace }}.svc"]
  issuerRef: {name: selfsigned-issuer}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: kuberay-tpu-webhook
  namespace: {{ $namespace }}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: kuberay-tpu-webhook
  template:
    metadata:
      labels:
        app.kubernetes.io/name: kuberay-tpu-webhook
    spec:
      containers:
        - name: stand-in
          image: {{ printf "%s:%v" .Values.tpuWebhook.image.repository .Values.tpuWebhook.image.tag | quote }}
