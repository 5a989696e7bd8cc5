apiVersion: v2
name: jobset
version: 0.12.0
description: The sandbox's stand-in for JobSet. While its Deployment exists, the sandbox acts as the controller.
