description: One host of each accelerator pool never becomes Ready, until the pool is made again.
hosts:
  - {fault: not-ready, times: 1}
