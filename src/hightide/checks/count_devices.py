"""Runs on every host of a slice, in the JAX image. It must import nothing of hightide's.

It counts the devices. With MEASURE set, it then times them.
"""

import json
import os
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any

ROUNDS = 2


def main() -> None:
    import jax

    if "JAX_NUM_PROCESSES" in os.environ:
        jax.distributed.initialize(
            num_processes=int(os.environ["JAX_NUM_PROCESSES"]),
            process_id=int(os.environ["JAX_PROCESS_ID"]),
            cluster_detection_method="deactivate",
        )
    elif int(os.environ["HOSTS"]) > 1:
        jax.distributed.initialize()
    say("HIGHTIDE_RESULT", count())
    if "MEASURE" in os.environ:
        say("HIGHTIDE_SPEED", measure())


def say(mark: str, result: object) -> None:
    # One write, so that the runtime's own messages cannot split the line.
    sys.stdout.write(f"\n{mark} {json.dumps(result)}\n")
    sys.stdout.flush()


def sharding(devices: Sequence[Any], *axes: str) -> Any:
    import jax
    import numpy

    return jax.sharding.NamedSharding(
        jax.sharding.Mesh(numpy.array(devices), ("all",)), jax.sharding.PartitionSpec(*axes)
    )


def count() -> dict[str, object]:
    import jax
    import numpy

    # Device n holds the number n, so the sum is right only if every device took part.
    numbers = numpy.arange(jax.device_count())
    sharded = jax.make_array_from_callback(numbers.shape, sharding(jax.devices(), "all"), numbers.__getitem__)
    return {
        "platform": jax.devices()[0].platform,
        "devices": jax.device_count(),
        "local_devices": jax.local_device_count(),
        "hosts": jax.process_count(),
        "host": jax.process_index(),
        "sum": int(jax.jit(lambda values: values.sum(), out_shardings=sharding(jax.devices()))(sharded)),
    }


def measure() -> dict[str, list[float]]:
    """Return each round's figures, for one device. A host is as fast as its slowest device."""
    import jax

    # A host that fell back to its CPU would take an hour over the full size.
    side, steps = (8192, 100) if jax.devices()[0].platform == "tpu" else (64, 2)
    local, everyone, size = jax.local_devices(), jax.devices(), 4 * side**2
    # Each timer, with the work of one step. 256 MiB is more than a chip's cache, and fills its links.
    tests = {
        "tflops": (timer(lambda x: x @ x, local, side, "bfloat16", steps), 2 * side**3 / 1e12),
        "memory_gbps": (timer(lambda x: 1 - x, local, side, "float32", 10 * steps), 2 * size / 1e9),
    }
    if len(everyone) > 1:
        all_reduce = timer(lambda x: (x + x.mean(axis=0)) / 2, everyone, side, "float32", steps // 2)
        tests["all_reduce_gbps"] = all_reduce, 2 * size * (1 - 1 / len(everyone)) / 1e9
    rounds = [{name: work / seconds() for name, (seconds, work) in tests.items()} for _ in range(ROUNDS)]
    return {name: [figures[name] for figures in rounds] for name in tests}


def timer(step: Callable[[Any], Any], devices: Sequence[Any], side: int, kind: str, steps: int) -> Callable[[], float]:
    """Return a function that times one step, with a square matrix on each device."""
    import jax
    import numpy

    spread = sharding(devices, "all")
    # This matrix is its own square, so no step overflows.
    matrix = numpy.full((1, side, side), 1 / side, jax.numpy.dtype(kind))
    matrices = jax.make_array_from_callback((len(devices), side, side), spread, lambda _: matrix)
    # The loop runs on the devices, so a busy host does not slow it. Its length is an argument, so it is not unrolled.
    loop = jax.jit(lambda x, times: jax.lax.fori_loop(0, times, lambda _, y: step(y), x), out_shardings=spread)

    def seconds() -> float:
        # This compiles the loop and, in a collective, waits for the other hosts.
        loop(matrices, 1).block_until_ready()
        began = time.perf_counter()
        loop(matrices, steps).block_until_ready()
        return (time.perf_counter() - began) / steps

    return seconds


if __name__ == "__main__":
    main()
