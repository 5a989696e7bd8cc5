controllerManager:
  manager:
    image:
      repository: stand-in/kueue
      tag: v0.19.2
