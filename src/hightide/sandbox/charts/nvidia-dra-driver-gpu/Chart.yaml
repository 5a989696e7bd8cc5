apiVersion: v2
name: nvidia-dra-driver-gpu
version: 0.1.0
description: The sandbox's stand-in for NVIDIA's DRA driver. It runs nothing.
