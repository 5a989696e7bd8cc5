"""The `performance` check of a slice: its figures, and what to say of a slow host."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from statistics import median

from hightide.checks import nccl
from hightide.checks.devices import SCRIPT
from hightide.checks.runner import Ending, Failure, Runner, skipped
from hightide.checks.speeds import (
    ALL_GATHER,
    ALL_REDUCE,
    KIND,
    MATMUL,
    MEMORY,
    Figures,
    Measure,
    Slow,
    Spread,
    Standard,
    spreads_in,
)
from hightide.checks.view import name_of
from hightide.resources.fields import at
from hightide.spec.config import Config, digest
from hightide.spec.pool import Pool
from hightide.spec.slices import Slice
from hightide.spec.values import Json
from hightide.state.checks import Check
from hightide.state.record import Record
from hightide.state.windows import Event

_SPEED_MARK = "HIGHTIDE_SPEED "
_ZONE = "topology.kubernetes.io/zone"
# A chip's peak TFLOP/s and GB/s in Google's tables, of which Google's own benchmarks reach about 80%.
_PEAKS = {"v4": (275, 1230), "v5e": (197, 819), "v5p": (459, 2765), "v6e": (918, 1638), "7x": (2307, 7380)}
_SHARE_OF_PEAK = 0.6
# The all-gather at which Google's Cluster Health Scanner passes a pair.
_PASS_MARKS = {
    "a3-highgpu-8g": 60,
    "a3-megagpu-8g": 150,
    "a3-ultragpu-8g": 250,
    "a4-highgpu-8g": 250,
    "a4x-highgpu-4g": 160,
}


async def check_speed(runner: Runner, record: Record, one: Slice, nodes: list[Json], counted: Ending) -> list[Check]:
    """Judge a slice whose devices have been counted. TPUs were timed in the count's pods, and GPUs are timed now."""
    config, pool = runner.config, one.pool
    if not (config.checks.performance.enabled and (pool.machine.tpu or nccl.applies(config, pool))):
        return []
    hardware = _hardware(config, pool)
    standard = Standard(config.checks.performance, _peers(_measured(record), one.name, hardware))
    remarks: list[str] = []
    if pool.machine.tpu:
        figures, failures = tpu_figures(counted, one)
        slow = list(standard.slow(figures))
        simulated = any(host.answer(_SPEED_MARK).get("simulated") is True for host in counted.hosts)
    else:
        pairs = await nccl.measure_pairs(runner, one, nodes, standard)
        if not (pairs.figures or pairs.failures):
            return [skipped(KIND, one.name, pairs.note)]
        figures, slow, failures, simulated = {ALL_GATHER: pairs.figures}, pairs.slow, pairs.failures, pairs.simulated
        remarks += filter(None, [pairs.note])
    zones = {name_of(node): at(node, "metadata.labels", {}).get(_ZONE, one.zones[0]) for node in nodes}
    spreads = {measure: Spread.of(found, zones) for measure, found in figures.items() if found}
    check = Ending(KIND, one.name).as_check(
        *failures,
        *_as_failures(slow, one.name, zones, config.project),
        expected=hardware,
        found={measure.key: asdict(spread) for measure, spread in spreads.items()} or None,
    )
    reason = check.reason or "; ".join([*_under_published(pool, spreads), *remarks])
    return [check.model_copy(update={"simulated": simulated, "reason": reason})]


def tpu_figures(counted: Ending, one: Slice) -> tuple[Figures, list[Failure]]:
    """Return the better of each host's two rounds, by the chip. So a low figure was low twice in a row."""
    pool, failures = one.pool, []
    per_chip = pool.devices_per_node / pool.chips_per_node
    scales = {MATMUL: per_chip, MEMORY: per_chip} | ({ALL_REDUCE: 1} if pool.hosts * pool.devices_per_node > 1 else {})
    figures: Figures = {measure: {} for measure in scales}
    for host in counted.hosts:
        rounds = host.answer(_SPEED_MARK)
        if not all(_are_figures(rounds.get(measure.key)) for measure in scales):
            failures.append(Failure("crash", f"{host} printed no speeds: {host.tail}"))
            continue
        for measure, scale in scales.items():
            figures[measure][host.node] = round(scale * max(rounds[measure.key]), 3)
    if pool.is_multi_host and figures[ALL_REDUCE]:
        figures[ALL_REDUCE] = {one.name: median(figures[ALL_REDUCE].values())}
    return figures, failures


def _are_figures(rounds: object) -> bool:
    return isinstance(rounds, list) and bool(rounds) and all(0 < figure < math.inf for figure in rounds)


def fail_the_slow(record: Record, config: Config) -> None:
    """Withdraw the slices that passed before they had the peers that now show them to be slow."""
    measured = _measured(record)
    fastest: dict[tuple[str, Measure], float] = {}
    spreads = {name: spreads_in(check.found) for name, check in measured.items()}
    for name, check in measured.items():
        for measure, spread in spreads[name].items():
            kind = _kind_of(check.expected, measure), measure
            fastest[kind] = max(fastest.get(kind, 0), spread.median)
    # Floors apply to what is measured, and not to figures from before they were set.
    share = config.checks.performance.min_share_of_median
    settings = type(config.checks.performance)(min_share_of_median=share)
    for name, check in measured.items():
        suspect = {
            measure: spread
            for measure, spread in spreads[name].items()
            if spread.lowest < share * fastest[_kind_of(check.expected, measure), measure]
        }
        if not (suspect and check.status == "passed" and name in record.released):
            continue
        standard = Standard(settings, _peers(measured, name, check.expected))
        slow = [
            found
            for measure, spread in suspect.items()
            for subject in spread.slowest
            if (found := standard.judge(measure, subject, spread.lowest, spread.figures[1:]))
        ]
        zones = {subject: spread.zone for spread in suspect.values() for subject in spread.slowest}
        if failures := _as_failures(slow, name, zones, config.project):
            failed = Ending(KIND, name).as_check(*failures)
            check.status, check.reason, check.cause = failed.status, failed.reason, failed.cause
            del record.released[name]
            if window := record.windows.get(record.owner_of(name)):
                window.add(Event(slice=name, state="dead", detail=check.reason[:500]))
                window.speeds[name] = check


def _measured(record: Record) -> dict[str, Check]:
    checks = (check for key, verdict in record.verdicts.items() if key.startswith("slice/") for check in verdict.checks)
    return {check.target: check for check in checks if check.kind == KIND and check.found}


def _hardware(config: Config, pool: Pool) -> Json:
    """Say what a slice's figures may be compared with. Another image or script can give others on the same chips."""
    if pool.machine.tpu:
        method = digest(config.checks.jax_image + SCRIPT, 8)
        return {"machine_type": pool.machine.name, "topology": pool.shape, "method": method}
    # Between GPU nodes, the figure depends on the pool's networks and placement.
    method = digest(config.checks.performance.nccl_image or "", 8)
    return {"machine_type": pool.machine.name, "pool": pool.name, "method": method}


def _kind_of(hardware: object, measure: Measure) -> str:
    """Hosts are peers whatever the topology of their slices."""
    fields: Json = hardware if isinstance(hardware, dict) else {}
    return str(sorted(item for item in fields.items() if item[0] != "topology" or not measure.is_of_hosts))


def _peers(measured: dict[str, Check], name: str, hardware: object) -> dict[Measure, list[float]]:
    peers: dict[Measure, list[float]] = {}
    for check in (check for other, check in measured.items() if other != name):
        for measure, spread in spreads_in(check.found).items():
            if _kind_of(check.expected, measure) == _kind_of(hardware, measure):
                peers.setdefault(measure, []).extend(spread.figures)
    return peers


def _as_failures(slow: Sequence[Slow], name: str, zones: dict[str, str], project: str) -> list[Failure]:
    """Name each slow node once. The slice itself is named only if none of its nodes explains it."""
    worst = {one.subject: one for one in sorted(slow, key=lambda one: -one.figure / one.against)}
    nodes = [one for subject, one in sorted(worst.items()) if subject != name]
    if not nodes:
        return [Failure("slow", f"the slice was slow twice in a row: {one}") for one in worst.values()]
    return [
        Failure(
            "slow",
            f"node {one.subject} was slow twice in a row: {one}. "
            f"To report its host to Google: `{_report_command(one, zones.get(one.subject, ''), project)}`",
        )
        for one in nodes
    ]


def _report_command(slow: Slow, zone: str, project: str) -> str:
    if slow.measure == ALL_GATHER:
        return f"kubectl label nodes {slow.subject} cloud.google.com/fault-behavior=PERFORMANCE"
    return (
        f"gcloud compute instances report-host-as-faulty {slow.subject} --project={project} --zone={zone} "
        f"--disruption-schedule=IMMEDIATE --fault-reasons=behavior=PERFORMANCE,description=slow"
    )


def _under_published(pool: Pool, spreads: dict[Measure, Spread]) -> Iterator[str]:
    if tpu := pool.machine.tpu:
        published = dict(zip((MATMUL, MEMORY), _PEAKS[tpu.generation], strict=True))
        share, words = _SHARE_OF_PEAK, f"{_SHARE_OF_PEAK:.0%} of Google's published peak"
    else:
        published, share, words = {ALL_GATHER: _PASS_MARKS.get(pool.machine.name, 0)}, 1, "Google's pass mark"
    for measure, figure in published.items():
        if (spread := spreads.get(measure)) and spread.lowest < share * figure:
            found = f"{measure.title} on node {spread.slowest[0]}, at {measure.text(spread.lowest)},"
            yield f"{found} is under {words} of {measure.text(figure)}"
