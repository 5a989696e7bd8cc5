description: The first accelerator pool finds no machines and stays in ERROR. Capacity returns after 25 minutes.
pools:
  - {fault: stockout, accelerators_only: true, times: 1, seconds: 1500}
