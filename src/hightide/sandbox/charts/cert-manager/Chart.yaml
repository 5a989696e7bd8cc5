apiVersion: v2
name: cert-manager
version: v1.21.1
description: The sandbox's stand-in for cert-manager. It runs nothing.
