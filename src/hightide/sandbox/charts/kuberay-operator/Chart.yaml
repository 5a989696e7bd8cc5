apiVersion: v2
name: kuberay-operator
version: 1.7.0
description: The sandbox's stand-in for the KubeRay operator. It runs nothing.
