"""Volume checks: fio writes, reads and verifies; a directory is renamed; two pods of a share see each other."""

import secrets
from collections.abc import Iterator
from importlib import resources

from hightide.checks.runner import Failure, Runner, skipped
from hightide.cloud.cloud import in_thread
from hightide.resources.bucket import is_hierarchical
from hightide.resources.fields import at, present
from hightide.resources.mirror import image_of
from hightide.resources.pods import pod_template
from hightide.spec.config import Config
from hightide.spec.pool import Pool
from hightide.spec.storage import BucketVolume, DiskVolume, FilestoreVolume, Fio, Storage
from hightide.spec.values import Json
from hightide.state.checks import Check

_MIB = 1024 * 1024
_VERIFIED = ["--name=check", "--direct=1", "--fallocate=none", "--end_fsync=1", "--group_reporting"]
_VERIFIED += ["--verify=crc32c", "--verify_fatal=1", "--verify_state_save=0"]
_SEQUENTIAL = ["--rw=write", "--bs=1M", "--ioengine=psync"]
_MIXED = ["--rw=randrw", "--bs=16k", "--ioengine=libaio", "--iodepth=32"]


def pool_for(config: Config, volume: Storage) -> Pool | None:
    """A pool whose nodes can mount the volume, without accelerators if there is one."""
    pools = [config.cluster.system_pool.as_pool(), *(pool for pool in config.pools if not pool.waits_for_pods)]
    if config.cluster.existing:
        # Nothing is known of its owner's nodes, so they come last, and are not asked to attach a disk.
        pools = pools[1:] + pools[:1] * volume.is_shared
    if isinstance(volume, DiskVolume):
        pools = [pool for pool in pools if pool.machine.attaches(volume.type)]
        if zone := volume.zone or (None if volume.scratch else config.zone):
            pools = [pool for pool in pools if zone in config.zones_of(pool)]
    pools = [pool for pool in pools if pool.initial_nodes or (pool.scales and not pool.is_paid_capacity)]
    return min(pools, key=lambda pool: pool.is_paid_capacity, default=None)


async def check_volume(runner: Runner, volume: Storage, pool: Pool | None) -> list[Check]:
    if isinstance(volume, BucketVolume) and volume.read_only:
        return [skipped("fio", volume.name, "it is mounted read-only")]
    if pool is None:
        return [skipped("fio", volume.name, "no pool has nodes that can attach it")]
    if not volume.is_shared and await in_thread(_is_in_use, runner, volume):
        return [skipped("fio", volume.name, "a running pod has it attached")]
    checks = [await _fio(runner, volume, pool)]
    if isinstance(volume, FilestoreVolume):
        tries = max(int(runner.config.checks.unschedulable_after.total_seconds() * 4), 8)
        environment = {"FOLDER": f".hightide-{secrets.token_hex(4)}", "TRIES": str(tries)}
        template = _template(runner.config, "shared_write.sh", [], environment, volume, pool)
        checks.append((await runner.run("shared-write", volume.name, template, pods=2)).as_check())
    return checks


def _is_in_use(runner: Runner, volume: Storage) -> bool:
    pods = [pod for pod in runner.view.users_pods() if pod["metadata"]["namespace"] == runner.config.namespace]
    mounted = (one for pod in pods for one in pod["spec"].get("volumes", []))
    return any(at(one, "persistentVolumeClaim.claimName") == runner.config.claim_name(volume) for one in mounted)


def _renames_directories(runner: Runner, volume: Storage) -> bool:
    """FUSE refuses to rename a directory of a flat bucket, or moves its objects one by one."""
    if not isinstance(volume, BucketVolume):
        return True
    return is_hierarchical(runner.cloud.storage.bucket(runner.config.storage_name(volume)) or {})


def _template(config: Config, script: str, arguments: list[str], env: Json, volume: Storage, pool: Pool) -> Json:
    container = {
        "image": image_of(config, config.checks, "fio_image"),
        "command": ["sh", "-c", resources.files("hightide.checks").joinpath(script).read_text(), script, *arguments],
        # Kubernetes would expand `$(NAME)` in the path.
        "env": [
            {"name": name, "value": value.replace("$", "$$")} for name, value in (env | {"MOUNT": volume.path}).items()
        ],
    }
    return pod_template(config, container, pool, volumes=[volume])


async def _fio(runner: Runner, volume: Storage, pool: Pool) -> Check:
    config, limits = runner.config, volume.fio
    arguments = [*_VERIFIED, *(_SEQUENTIAL if volume.is_shared else _MIXED), f"--size={limits.size_mib}M"]
    renames = await in_thread(_renames_directories, runner, volume)
    environment = {"FOLDER": f".hightide-fio-{config.mark}-{volume.name}", "RENAME": "yes" if renames else ""}
    template = _template(config, "fio.sh", arguments, environment, volume, pool)
    ending = await runner.run("fio", volume.name, template, wakes_nodes=not pool.initial_nodes)
    expected = present(**limits.model_dump(exclude={"size_mib"})) or None
    jobs = ending.hosts[0].result.get("jobs") if ending.hosts else None
    if not jobs or jobs[0]["error"] or not (jobs[0]["read"]["io_bytes"] and jobs[0]["write"]["io_bytes"]):
        return ending.as_check(Failure("crash", "fio did not report a verified write and read"), expected=expected)
    found = _figures(jobs[0])
    remark = runner.cloud.connection.volume_remark
    return ending.as_check(*_missed(limits, found), expected=expected, found=found, reason=remark)


def _figures(job: Json) -> Json:
    read, write = job["read"], job["write"]
    slowest = max(at(side, "clat_ns.percentile", {}).get("99.000000", 0) for side in (read, write))
    seconds = max(job["job_runtime"], 1) / 1000
    return {
        "read_mibps": round(read["bw_bytes"] / _MIB, 1),
        "write_mibps": round(write["bw_bytes"] / _MIB, 1),
        "iops": round((read["total_ios"] + write["total_ios"]) / seconds),
        "latency_ms": round(slowest / 1e6, 3),
    }


def _missed(limits: Fio, found: Json) -> Iterator[Failure]:
    for key, limit in present(**limits.model_dump(exclude={"size_mib"})).items():
        bound, _, figure = key.partition("_")
        if found[figure] < limit if bound == "min" else found[figure] > limit:
            yield Failure("slow", f"{figure} is {found[figure]:g}, but {key} is {limit:g}")
