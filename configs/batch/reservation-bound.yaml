# Four fine-tuning trials on two reserved TPU7x VMs. To begin with the reservation's window:
#   hightide batch submit reservation-bound --window CONFIG
name: tune
project: example-project
zone: us-central1-c
machine_type: tpu7x-standard-4t
# Or projects/P/zones/Z/reservations/R, with /reservationBlocks/B or /reservationSubBlocks/S for a part of it.
reservation: spring-block
tasks: 4
parallelism: 2
timeout: 6h
storage:
  - {bucket: example-trials, mount: /mnt/disks/trials}
script: |
  #!/bin/bash
  set -euo pipefail
  bash "/mnt/disks/trials/trial-$BATCH_TASK_INDEX.sh"
