image:
  repository: stand-in/jobset
  tag: v0.12.0
