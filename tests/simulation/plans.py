"""The configurations that the simulated user writes."""

from functools import cache

from hightide.spec.config import Config
from hightide.spec.slices import Naming, slices
from hightide.spec.window import Alerts, Repair, Window
from tests.simulation.clock import MINUTE

POOLS = {
    "tpu": {"machine_type": "ct6e-standard-4t", "topology": "4x4", "count": 2},
    "tpu-big": {"machine_type": "ct6e-standard-4t", "topology": "4x8"},
    "gpu": {"machine_type": "g2-standard-4", "nodes": 2},
    "cpu": {"machine_type": "n2-standard-8", "nodes": 1},
}
SHAPES = [("tpu",), ("tpu",), ("tpu", "cpu"), ("gpu",), ("gpu", "cpu"), ("tpu-big",), ("tpu-big", "gpu")]


class Plan:
    """A configuration without its window's times."""

    def __init__(self, shape, budget, reservation):
        pools = [{"name": name, **POOLS[name]} for name in shape]
        if reservation:
            pools[0]["reservation"] = reservation
        data = {"name": "sim", "project": "example-project", "zone": "us-east5-b", "pools": pools}
        self.shape, self.budget, self.config, self._paid = shape, budget, Config.model_validate(data), {}
        self.stems = [slice_.stem for slice_ in self.paid("")]
        self.shared = [name for name in shape if name == "cpu"]

    def __repr__(self):
        return "+".join(self.shape)

    def paid(self, suffix):
        if suffix not in self._paid:
            self._paid[suffix] = [one for one in slices(self.config, Naming(suffix)) if one.pool.is_paid_capacity]
        return self._paid[suffix]

    def during(self, **times):
        repair, alerts = Repair(grace=10 * MINUTE, budget=self.budget), Alerts(notify=["slack-webhook/ops"])
        return self.config.model_copy(update={"window": Window(repair=repair, alerts=alerts, **times)})


@cache
def plan(shape, budget, reservation=""):
    return Plan(shape, budget, reservation)
