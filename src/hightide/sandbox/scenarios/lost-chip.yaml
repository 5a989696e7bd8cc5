description: One host of each accelerator pool has lost a chip, until the pool is made again.
hosts:
  - {fault: missing-chip, times: 1}
