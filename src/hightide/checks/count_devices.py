"""Runs on every host of a slice, in the JAX image. It must import nothing of hightide's."""

import json
import os
import sys


def main() -> None:
    import jax
    import numpy

    if "JAX_NUM_PROCESSES" in os.environ:
        jax.distributed.initialize(
            num_processes=int(os.environ["JAX_NUM_PROCESSES"]),
            process_id=int(os.environ["JAX_PROCESS_ID"]),
            cluster_detection_method="deactivate",
        )
    elif int(os.environ["HOSTS"]) > 1:
        jax.distributed.initialize()
    mesh = jax.sharding.Mesh(numpy.array(jax.devices()), ("all",))
    spread, everywhere = (jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec(*axes)) for axes in (["all"], []))
    # Device n holds the number n, so the sum is right only if every device took part.
    numbers = numpy.arange(jax.device_count())
    sharded = jax.make_array_from_callback(numbers.shape, spread, numbers.__getitem__)
    result = {
        "platform": jax.devices()[0].platform,
        "devices": jax.device_count(),
        "local_devices": jax.local_device_count(),
        "hosts": jax.process_count(),
        "host": jax.process_index(),
        "sum": int(jax.jit(lambda values: values.sum(), out_shardings=everywhere)(sharded)),
    }
    # One write, so that the runtime's own messages cannot split the line.
    sys.stdout.write(f"\nHIGHTIDE_RESULT {json.dumps(result)}\n")
    sys.stdout.flush()


if __name__ == "__main__":
    main()
