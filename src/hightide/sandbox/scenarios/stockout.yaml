description: The first accelerator pool finds no machines and ends in ERROR. Capacity returns after 25 minutes.
pools:
  - {name: FIRST, fault: stockout, seconds: 1500}
