apiVersion: v2
name: generic
version: 0.1.0
description: The sandbox's stand-in for any other remote chart. It runs nothing.
