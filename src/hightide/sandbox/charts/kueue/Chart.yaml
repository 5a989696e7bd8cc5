apiVersion: v2
name: kueue
version: 0.19.2
description: The sandbox's stand-in for Kueue. While its Deployment exists, the sandbox admits jobs.
