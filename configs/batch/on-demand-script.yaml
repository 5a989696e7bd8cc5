# Three script tasks, one after another, on an on-demand TPU v5p VM.
name: hello
project: example-project
zone: us-central1-a
machine_type: ct5p-hightpu-4t
tasks: 3
parallelism: 1
script: |
  echo "Task $BATCH_TASK_INDEX of $BATCH_TASK_COUNT is on $(hostname)."
