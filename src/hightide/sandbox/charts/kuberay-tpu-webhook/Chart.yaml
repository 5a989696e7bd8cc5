apiVersion: v2
name: kuberay-tpu-webhook
version: 0.3.1
description: The sandbox's stand-in for the KubeRay TPU webhook. It runs nothing.
