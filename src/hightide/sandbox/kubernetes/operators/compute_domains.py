"""A stand-in for the controller of NVIDIA's DRA driver. It gives each ComputeDomain its claim template."""

from hightide.sandbox.kubernetes.api import Api, Json
from hightide.sandbox.kubernetes.operators.objects import beside, each, owned_by

API = "resource.nvidia.com/v1beta1"
DOMAINS, TEMPLATES = f"/apis/{API}/computedomains", "/apis/resource.k8s.io/v1/resourceclaimtemplates"
CHANNEL_CLASS = "compute-domain-default-channel.nvidia.com"


class ComputeDomains:
    deployments: tuple[str, ...] = ("nvidia-dra-driver-gpu-controller",)
    watches: tuple[str, ...] = (DOMAINS, TEMPLATES)

    def __init__(self, api: Api) -> None:
        self._api = api

    async def reconcile(self) -> None:
        domains = await self._api.items(DOMAINS)
        await each(self._api.create(beside(TEMPLATES, domain), _template(domain)) for domain in domains)


def _template(domain: Json) -> Json:
    name = domain["spec"]["channel"]["resourceClaimTemplate"]["name"]
    request = {"name": "channel", "exactly": {"deviceClassName": CHANNEL_CLASS}}
    return {
        "metadata": {"name": name, "ownerReferences": owned_by(domain, API, "ComputeDomain")},
        "spec": {"spec": {"devices": {"requests": [request]}}},
    }
