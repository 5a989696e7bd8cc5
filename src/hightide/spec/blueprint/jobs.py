"""The `gke-job-template` module. The Toolkit only writes the job to a file, so hightide does not run it either."""

from typing import Annotated, Any, Literal

from pydantic import Field

from hightide.spec.blueprint.draft import Draft, present, slug
from hightide.spec.blueprint.gpus import CLAIM_TEMPLATE
from hightide.spec.blueprint.module import Module, Settings, Texts, ignored
from hightide.spec.document import parse_document
from hightide.spec.model import Model, unknown
from hightide.spec.values import CHOICE, Count, Json, Text

_DISK_CLASSES = {"pd-ssd": "premium-rwo", "pd-balanced": "standard-rwo"}
_EDIT = "set it in the Job that `status` prints"


class Pair(Model):
    key: Text
    value: Text


class Toleration(Model):
    key: Text | None = None
    operator: Text | None = None
    value: Text | None = None
    effect: Text | None = None


class Claim(Model):
    name: Text
    mount_path: Text | None = None
    namespace: Any = None
    mount_options: Any = None
    storage_type: Any = None


class Ephemeral(Model):
    type: Annotated[Literal["memory", "local-ssd", "pd-ssd", "pd-balanced"], CHOICE]
    mount_path: Text
    size_gb: Count

    def volume(self) -> Json:
        size = f"{self.size_gb}Gi"
        if self.type not in _DISK_CLASSES:
            return {"emptyDir": present({"sizeLimit": size, "medium": "Memory" if self.type == "memory" else None})}
        spec: Json = {"accessModes": ["ReadWriteOnce"], "storageClassName": _DISK_CLASSES[self.type]}
        return {"ephemeral": {"volumeClaimTemplate": {"spec": spec | {"resources": {"requests": {"storage": size}}}}}}


class ResourceClaim(Model):
    name: Text
    resource_claim_template_name: Text | None = None


class JobTemplate(Settings):
    name: Text | None = None
    image: Text = "debian"
    command: Texts = ("hostname",)
    node_count: Count = 1
    node_pool_names: Texts = ()
    k8s_service_account_name: Text | None = None
    requested_cpu_per_pod: Annotated[float, Field(ge=-1, le=10**6)] = -1
    requested_gpu_per_pod: Annotated[int, Field(ge=-1, le=10**6)] = -1
    tolerations: tuple[Toleration, ...] = ()
    security_context: tuple[Pair, ...] = ()
    machine_family: Text | None = None
    node_selectors: tuple[Pair, ...] = ()
    restart_policy: Text = "Never"
    persistent_volume_claims: tuple[Claim, ...] = ()
    ephemeral_volumes: tuple[Ephemeral, ...] = ()
    resource_claims: tuple[ResourceClaim, ...] = ()
    claims: tuple[ResourceClaim, ...] = ()
    completion_mode: Text = ignored(_EDIT, "Indexed")
    backoff_limit: Count = ignored(_EDIT, 0)
    labels: Any = ignored(_EDIT)
    random_name_suffix: bool = ignored("hightide names the Job", True)

    def translate(self, module: Module, draft: Draft) -> Json:
        for name in self.node_pool_names:
            if name not in draft.pools:
                module.stop("node_pool_names", unknown("node pool", name, draft.pools))
        pools = list({draft.pools[name]["name"]: draft.pools[name] for name in self.node_pool_names}.values())
        pool = pools[-1] if pools else {}
        if len(pools) > 1:
            module.warn("node_pool_names", f"a job runs on one pool, here `{pool['name']}`")
        volumes = {at.value["name"]: at.value for at in draft.config["storage"]}
        for claim in self.persistent_volume_claims:
            if claim.name not in draft.claims:
                module.stop("persistent_volume_claims", unknown("claim", claim.name, draft.claims))
            if claim.mount_path not in (None, path := volumes[draft.claims[claim.name]]["mount"].value):
                module.refuse("persistent_volume_claims", f"is not supported: every job mounts {claim.name} at {path}")
        selector = {pair.key: pair.value for pair in self.node_selectors}
        selector |= {"cloud.google.com/machine-family": self.machine_family} if self.machine_family else {}
        if any(volume.type == "local-ssd" for volume in self.ephemeral_volumes):
            selector["cloud.google.com/gke-ephemeral-storage-local-ssd"] = "true"
        job = {
            "run": "manual",
            "image": module.at("image", self.image),
            "command": self.command,
            "pool": pool.get("name"),
            "pods": self.node_count or None,
            "volumes": sorted({draft.claims[claim.name] for claim in self.persistent_volume_claims}),
            "node_selector": module.at("node_selectors", selector),
            "extra": self._pod(draft, pool),
        }
        draft.add("jobs", module.place, self.name or module.id, job)
        return {}

    def _pod(self, draft: Draft, pool: Json) -> Json:
        def gibibytes(kind: str) -> str | None:
            total = sum(volume.size_gb for volume in self.ephemeral_volumes if volume.type == kind)
            return f"{total}Gi" if total else None

        devices = self.resource_claims
        if pool.get("dranet") and not devices:
            devices = (ResourceClaim(name="rdma", resource_claim_template_name=CLAIM_TEMPLATE),)
        cpu = f"{int(self.requested_cpu_per_pod * 1000)}m" if self.requested_cpu_per_pod >= 0 else None
        volumes = {slug(volume.mount_path, 63): volume for volume in self.ephemeral_volumes}
        gpus = {"nvidia.com/gpu": self.requested_gpu_per_pod} if self.requested_gpu_per_pod > 0 else {}
        container = present(
            {
                "resources": {
                    "requests": {"cpu": cpu, "memory": gibibytes("memory"), "ephemeral-storage": gibibytes("local-ssd")}
                    | gpus,
                    "limits": gpus,
                    "claims": [{"name": claim.name} for claim in self.claims or devices],
                },
                "volumeMounts": [{"name": name, "mountPath": volume.mount_path} for name, volume in volumes.items()],
            }
        )
        account = self.k8s_service_account_name
        own = [present(dict(toleration)) for toleration in self.tolerations]
        pod = {
            "serviceAccountName": None
            if draft.cluster and account == draft.cluster.k8s_service_account_name
            else account,
            "restartPolicy": None if self.restart_policy == "Never" else self.restart_policy,
            # The Toolkit writes these values into YAML as they are.
            "securityContext": {pair.key: parse_document(pair.value, pair.key).data for pair in self.security_context},
            "tolerations": own and [*pool.get("tolerations", []), *own],
            "resourceClaims": [
                present({"name": one.name, "resourceClaimTemplateName": one.resource_claim_template_name})
                for one in devices
            ],
            "containers": [{"name": "main", **container}] if container else None,
            "volumes": [{"name": name, **volume.volume()} for name, volume in volumes.items()],
        }
        return present(pod)
