"""Reading `all_gather_perf`, in the formats that its releases print, and the pod that runs it."""

import pytest

from hightide.checks import nccl
from hightide.checks.nccl_output import Output
from hightide.checks.runner import Ending, Failure, Host
from hightide.spec.slices import Naming, slices
from tests import rig


def networks(*names):
    return "".join(f"perf-ab12-{pod}:61:95 [3] NCCL INFO Using network {name}\n" for pod, name in enumerate(names))


# From 2.13.
TABLE = """\
# nThread 1 nGpus 1 minBytes 2147483648 maxBytes 8589934592 step: 2(factor) warmup iters: 5 iters: 10 agg iters: 1
#
# Using devices
#  Rank  0 Group  0 Pid     61 on perf-ab12-0 device  0 [0000:8f:00] NVIDIA H200
#
#                                                              out-of-place                       in-place
#       size         count      type   redop    root     time   algbw   busbw #wrong     time   algbw   busbw #wrong
#        (B)    (elements)                               (us)  (GB/s)  (GB/s)            (us)  (GB/s)  (GB/s)
           0             0     float    none      -1     0.31    0.00    0.00      0     0.27    0.00    0.00      0
  2147483648      33554432     float    none      -1   6063.9  354.14  332.01      0   6310.4  340.31  319.04      0
  8589934592     134217728     float    none      -1    24702  347.74  326.01      0    24589  349.34  327.51      0
# Out of bounds values : 0 OK
# Avg bus bandwidth    : 217.428
#
"""
OLD_TABLE = """\
#                                             out-of-place                       in-place
#       size         count    type     time   algbw   busbw  error     time   algbw   busbw  error
#        (B)    (elements)             (us)  (GB/s)  (GB/s)            (us)  (GB/s)  (GB/s)
  8589934592     134217728   float   114229   75.20   70.50  0e+00   115044   74.67   70.00  0e+00
"""
START, FIRST, SECOND = "  8589934592     134217728     float    none      -1", "  42609.0  201.60  189.00", "  42835.4"
INFO = "perf-ab12-0:61:95 [0] NCCL INFO Connected all rings, use ring PXN 0 GDR 1\n"
WARNING = "\n[2026-01-05 10:00:00] perf-ab12-0:61:95 [0] misc/socket.cc:60 NCCL WARN 1 2 3 4\n"
REST = f"{SECOND}  200.53  188.00       0"


@pytest.mark.parametrize(
    ("log", "figure"),
    [
        (TABLE, 327.51),
        (TABLE.replace("      0", "    N/A").replace("\n", "\r\n"), 327.51),
        (OLD_TABLE, 70.5),
        (f"{START}{FIRST}       0{REST}  2026-01-05 10:00:00", 189),
        (f"{START}  1.2e+07    0.72    0.67       0  1.2e+07    0.70    0.66       0", 0.67),
        (f"{START}{INFO}{INFO}{FIRST}       0{REST}\n", 189),
        (f"{START}{FIRST}       0{WARNING}{REST}\n", 189),
        (f"{START}{FIRST}       0", None),
        ("# Avg bus bandwidth    : 217.428\n" + INFO, None),
    ],
    ids=["2.13", "unchecked", "old", "timestamps", "exponents", "info", "warning", "cut", "average"],
)
def test_the_figure_is_that_of_the_largest_message(log, figure):
    output = Output.parse(log)
    assert (output.bus_gbps, output.is_wrong) == (figure, False)


def trial(log, failure=None, **host):
    """Pod 0 runs on the second node of the pair."""
    return nccl.read_trial(("a", "b"), Ending("performance", "gpu/0", [Host(0, "b", log, **host)], failure))


@pytest.mark.parametrize("name", ["gIB", "IB", "FasTrak", "GPUDirectTCPX_v7"])
def test_a_fast_network_passes_although_nccl_also_lists_its_sockets(name):
    sockets = "perf-ab12-0:61:95 [0] NCCL INFO NET/Socket : Using [0]eth0:10.4.0.7<0>\n"
    found = trial(sockets + networks(name, name) + TABLE)
    assert (found.figure, found.failure) == (327.51, None)


FAST, CRASH = networks("gIB", "gIB"), Failure("crash", "host 0 (b) exited with status 3")
WARN = "perf-ab12-1:61:95 [0] net.cc:579 NCCL WARN "


@pytest.mark.parametrize(
    ("log", "failure", "cause", "words"),
    [
        (networks("Socket", "Socket") + TABLE, None, "sockets", "sockets on a and b"),
        (networks("FastSocket", "gIB") + TABLE, None, "sockets", "sockets on b"),
        (networks("gIB", "Socket"), CRASH, "sockets", "sockets on a"),
        (WARN + "Error: network gIB not found.", CRASH, "sockets", "fast network on a"),
        (WARN + "Failed to initialize any NET plugin", CRASH, "sockets", "fast network on a"),
        (FAST + TABLE.replace("319.04      0", "319.04  1e+06"), CRASH, "wrong-result", "a and b"),
        (FAST + TABLE.replace("0 OK", "1 FAILED"), CRASH, "wrong-result", "a and b"),
        (FAST + TABLE, CRASH, "crash", "between a and b, host 0 (b) exited"),
        ("perf-ab12-1: Test CUDA failure common.cu:941 'system not yet initialized'", CRASH, "crash", "exited"),
        ("ORTE was unable to reliably start one or more daemons.", CRASH, "job", "exited"),
        ("The image has no mpirun", CRASH, "image", "no mpirun"),
        ("all_gather_perf: symbol lookup error: undefined symbol: ncclAlltoAll", CRASH, "image", "ncclAlltoAll"),
        (FAST + "nothing", None, "job", "no bandwidth"),
        (FAST + TABLE.replace("326.01", "  0.00").replace("327.51", "  0.00"), None, "job", "no bandwidth"),
        (networks("gIB") + TABLE, None, "job", "did not say which network"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 15 else "",
)
def test_a_failure_has_a_cause_and_no_figure(log, failure, cause, words):
    found = trial(log, failure)
    assert (found.figure, found.failure.cause) == (None, cause)
    assert words in found.failure.message


def test_a_log_that_cannot_be_read_is_no_pass():
    assert trial("", log_error="refused").failure == Failure("logs", "host 0 (b): refused")


def image(name, **keys):
    config = rig.bundled(name, **keys)
    found = nccl.image_for(config, config.pools[0])
    assert nccl.applies(config, config.pools[0]) == bool(found)
    return found


def test_the_image_fits_the_family_and_moves_to_the_mirror_unless_it_is_the_users():
    assert "/gpudirect-gib/nccl-plugin-gib-diagnostic:" in image("a3-ultra")
    assert "/gpudirect-gib/nccl-plugin-gib-diagnostic-arm64:" in image("a4x")
    assert "/gpudirect-tcpxo/nccl-plugin-gpudirecttcpx-dev:" in image("a3-mega")
    mirror = "registry.example.com/mirror"
    assert image("a3-ultra", mirror=mirror) == f"{mirror}/{image('a3-ultra')}"
    assert image("a3-ultra", mirror=mirror, checks={"performance": {"nccl_image": "own:1"}}) == "own:1"


@pytest.mark.parametrize(
    "pool",
    [
        rig.SLICE,
        {"machine_type": "g2-standard-24"},
        {"machine_type": "a3-ultragpu-8g"},
        {"machine_type": "a3-ultragpu-8g", "networks": "auto", "gpu": {"partition": "1g.18gb"}},
    ],
)
def test_pools_without_whole_gpus_on_a_fast_network_are_not_measured(pool):
    config = rig.config_of(pools=[pool | {"name": "one", "reservation": "mine"}])
    assert not nccl.applies(config, config.pools[0])


def test_the_tcpxo_image_is_of_the_release_that_the_user_installs():
    installer = {"name": "nccl-tcpxo", "url": "https://example.com/a32cd5152c6ac430ed0651199484853baa14f2d0/tcpxo.yaml"}
    assert image("a3-mega", install=[installer]).endswith(":v1.0.14")


def test_nothing_is_measured_when_the_check_is_off():
    assert image("a3-ultra", checks={"performance": False}) is None


def test_a4x_is_measured_on_its_nics():
    config = rig.bundled("a4x")
    (container,) = nccl.pair_template(config, slices(config, Naming())[0])["spec"]["containers"]
    variables = {one["name"]: one["value"] for one in container["env"]}
    assert (variables["NCCL_MNNVL_ENABLE"], variables["GPUS"]) == ("0", "4")
