description: One host of the first accelerator pool never becomes Ready, until the pool is made again.
hosts:
  - {pool: FIRST, fault: not-ready, times: 1}
