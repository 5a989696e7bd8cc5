description: One host of the first accelerator pool has lost a chip, until the pool is made again.
hosts:
  - {pool: FIRST, fault: missing-chip, times: 1}
