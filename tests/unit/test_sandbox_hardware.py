import pytest

from hightide.sandbox.hardware import machine


@pytest.mark.parametrize(
    ("name", "topology", "hosts"),
    [
        ("tpu7x-standard-4t", "2x2x1", 1),
        ("tpu7x-standard-4t", "2x2x4", 4),
        ("tpu7x-standard-4t", "4x4x8", 32),
        ("tpu7x-standard-4t", "8x4x4", None),
        ("tpu7x-standard-4t", "4x4", None),
        ("ct4p-hightpu-4t", "32x32x32", None),
        ("ct6e-standard-4t", "2x4", 2),
        ("ct6e-standard-8t", "2x4", 1),
        ("ct6e-standard-8t", "4x4", None),
        ("ct5lp-hightpu-4t", "4xx4", None),
    ],
)
def test_hosts_of_a_topology(name, topology, hosts):
    assert machine(name).tpu.hosts(topology) == hosts


def test_lookup():
    ultra = machine("a3-ultragpu-8g")
    assert (ultra.gpu.type, ultra.gpus, ultra.local_ssds, ultra.extra_nics) == ("nvidia-h200-141gb", 8, 32, 9)
    assert (machine("n2-custom-6-12288").cpus, machine("n2-custom-6-12288").memory_gb) == (6, 12)
    assert machine("n2-standard-7") is None
