"""Trains a small model on every device, with Orbax checkpoints. It must import nothing of hightide's.

A step's batch depends only on its number, so a resumed run ends with the same parameters as an undisturbed one.
"""

import argparse
import hashlib
import os
import sys
import time
from typing import Any

INPUTS, HIDDEN, EXAMPLES_PER_DEVICE = 16, 32, 8
LEARNING_RATE, MOMENTUM = 0.05, 0.9


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="small_model", description=__doc__)
    parser.add_argument("--checkpoints", required=True, metavar="DIR", help="a folder that every host shares")
    parser.add_argument("--steps", type=int, default=100, metavar="N")
    parser.add_argument("--save-every", type=int, default=10, metavar="K")
    parser.add_argument("--step-seconds", type=float, default=0, metavar="S", help="the least that a step takes")
    arguments = parser.parse_args()
    if min(arguments.steps, arguments.save_every) < 1:
        parser.error("--steps and --save-every must be at least 1")
    return arguments


def say(line: str) -> None:
    # One write, so that the runtime's own messages cannot split the line.
    sys.stdout.write(f"{line}\n")
    sys.stdout.flush()


def join_hosts() -> None:
    """Connect to the other hosts. This also makes JAX listen for SIGTERM, so one host alone does it too."""
    import jax

    if "JAX_NUM_PROCESSES" in os.environ:
        jax.distributed.initialize(
            num_processes=int(os.environ["JAX_NUM_PROCESSES"]),
            process_id=int(os.environ["JAX_PROCESS_ID"]),
            cluster_detection_method="deactivate",
        )
    elif "TPU_WORKER_HOSTNAMES" in os.environ or "MEGASCALE_COORDINATOR_ADDRESS" in os.environ:
        jax.distributed.initialize()
    else:
        jax.distributed.initialize("localhost:8482", 1, 0, cluster_detection_method="deactivate")


def first_state() -> dict[str, Any]:
    import numpy

    random = numpy.random.default_rng(0)
    shapes = {"hidden": (INPUTS, HIDDEN), "output": (HIDDEN, 1)}
    weights = {name: (random.normal(size=shape) / shape[0] ** 0.5).astype("float32") for name, shape in shapes.items()}
    return {"parameters": weights, "velocity": {name: numpy.zeros_like(value) for name, value in weights.items()}}


def train_step(state: dict[str, Any], batch: Any) -> tuple[dict[str, Any], Any]:
    """One step of gradient descent with momentum, towards a fixed function of the inputs."""
    import jax

    def loss_of(parameters: dict[str, Any]) -> Any:
        predicted = jax.numpy.tanh(batch @ parameters["hidden"]) @ parameters["output"]
        return ((predicted - jax.numpy.sin(batch[:, :1] + batch[:, 1:2])) ** 2).mean()

    loss, gradients = jax.value_and_grad(loss_of)(state["parameters"])
    velocity = jax.tree.map(lambda old, gradient: MOMENTUM * old + gradient, state["velocity"], gradients)
    parameters = jax.tree.map(lambda old, change: old - LEARNING_RATE * change, state["parameters"], velocity)
    return {"parameters": parameters, "velocity": velocity}, loss


def train(arguments: argparse.Namespace) -> None:
    import jax
    import numpy
    import orbax.checkpoint as orbax

    mesh = jax.sharding.Mesh(numpy.array(jax.devices()), ("data",))
    spread, everywhere = (
        jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec(*axes)) for axes in (["data"], [])
    )

    def place(array: Any, sharding: Any = everywhere) -> Any:
        return jax.make_array_from_callback(array.shape, sharding, array.__getitem__)

    state, compiled_step = jax.tree.map(place, first_state()), jax.jit(train_step, out_shardings=everywhere)
    # A host that dies in mid-save leaves a temporary folder behind.
    options = orbax.CheckpointManagerOptions(cleanup_tmp_directories=True)
    folder = arguments.checkpoints if "://" in arguments.checkpoints else os.path.realpath(arguments.checkpoints)
    with orbax.CheckpointManager(folder, options=options) as checkpoints:
        if (latest := checkpoints.latest_step()) is not None:
            state = checkpoints.restore(latest, args=orbax.args.StandardRestore(state))
            say(f"restored checkpoint: {latest}")
        for step in range(0 if latest is None else latest + 1, arguments.steps):
            began = time.monotonic()
            shape = (EXAMPLES_PER_DEVICE * jax.device_count(), INPUTS)
            batch = numpy.random.default_rng([1, step]).normal(size=shape).astype("float32")
            state, loss = jax.block_until_ready(compiled_step(state, place(batch, spread)))
            time.sleep(max(began + arguments.step_seconds - time.monotonic(), 0))
            say(f"completed step: {step}, seconds: {time.monotonic() - began:.3f}, loss: {float(loss):.6f}")
            # Every host must ask at every step, for all to agree on where to stop.
            stopping, last = checkpoints.reached_preemption(step), step == arguments.steps - 1
            if stopping or last or (step and step % arguments.save_every == 0):
                checkpoints.save(step, args=orbax.args.StandardSave(state), force=True)
            if stopping and not last:
                checkpoints.wait_until_finished()
                say(f"Training stopped: saved step {step} after SIGTERM")
                return
    weights = b"".join(numpy.asarray(leaf).tobytes() for leaf in jax.tree.leaves(state["parameters"]))
    say(f"final parameters: {hashlib.sha256(weights).hexdigest()}")


def main() -> None:
    arguments = parse_arguments()
    join_hosts()
    train(arguments)


if __name__ == "__main__":
    main()
