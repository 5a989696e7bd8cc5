controller:
  podAnnotations: {}
