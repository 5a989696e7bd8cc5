"""The Toolkit's sample blueprints, with their variables filled in."""

import re
import shutil
from pathlib import Path

import pytest

from hightide.spec.document import read_document
from hightide.spec.loading import Source

SAMPLES = Path(__file__).resolve().parents[4] / "shared" / "data" / "blueprints"
COMMON = {"project_id": "example-project", "authorized_cidr": "203.0.113.7/32"}
PLACED = {"region": "us-central1", "zone": "us-central1-c"}
RESERVED = PLACED | {"reservation": "example-reservation"}
TPU_7X = RESERVED | {"tpu_topology": "2x2x2"}


def _sample(path, deployment=None, edit=None, **variables):
    def source(tmp_path):
        if not SAMPLES.is_dir():
            pytest.skip("the sample blueprints are not beside this checkout")
        blueprint = SAMPLES / path
        if edit:
            folder = shutil.copytree(blueprint.parent, tmp_path / "blueprint", copy_function=shutil.copyfile)
            folder.chmod(0o755)
            blueprint = folder / blueprint.name
            edit(blueprint)
        return Source(str(blueprint), deployment and blueprint.with_name(deployment), COMMON | variables)

    return source


def _uncomment_storage(blueprint):
    """Uncomments each run of comment lines that is about Lustre's variables or is one of the ADDITIONS."""
    paragraphs, inside = [], False
    for paragraph in blueprint.read_text().split("\n\n"):
        commented = all(line.startswith("  #") for line in paragraph.splitlines())
        inside = commented and (inside or "ADDITIONS ---" in paragraph or "To enable Managed-Lustre" in paragraph)
        paragraphs.append(re.sub(r"(?m)^  # ?", "  ", paragraph) if inside else paragraph)
    blueprint.write_text("\n\n".join(paragraphs))
    assert "size_gib" in str(read_document(blueprint).data["vars"])


def _name_the_backend(blueprint):
    deployment = blueprint.with_name("gke-a3-ultragpu-deployment.yaml")
    deployment.write_text(deployment.read_text().replace("BUCKET_NAME", "example-project-state"))


BLUEPRINTS = {
    "hpc-gke": _sample("hpc-gke.yaml"),
    "ml-gke": _sample("ml-gke.yaml"),
    "storage-gke": _sample("storage-gke.yaml"),
    "gke-managed-hyperdisk": _sample("gke-managed-hyperdisk.yaml"),
    "gke-managed-lustre": _sample("gke-managed-lustre.yaml", deployment_name="lustre"),
    "gke-tpu-7x": _sample("gke-tpu-7x/gke-tpu-7x.yaml", "gke-tpu-7x-deployment.yaml", **RESERVED),
    "gke-tpu-7x-advanced": _sample(
        "gke-tpu-7x/gke-tpu-7x-advanced.yaml", "gke-tpu-7x-deployment.yaml", num_slices="2", **TPU_7X
    ),
    "gke-tpu-7x-advanced-all-storage": _sample(
        "gke-tpu-7x/gke-tpu-7x-advanced.yaml", "gke-tpu-7x-deployment.yaml", _uncomment_storage, **TPU_7X
    ),
    "gke-tpu-v6e-flex": _sample("gke-tpu-v6e-flex/gke-tpu-v6e.yaml", "gke-tpu-v6e-deployment.yaml", **PLACED),
    "gke-a3-megagpu": _sample(
        "gke-a3-megagpu/gke-a3-megagpu.yaml",
        "gke-a3-megagpu-deployment.yaml",
        deployment_name="mega",
        static_node_count="2",
        **RESERVED,
    ),
    "gke-a3-ultragpu": _sample(
        "gke-a3-ultragpu/gke-a3-ultragpu.yaml",
        "gke-a3-ultragpu-deployment.yaml",
        _name_the_backend,
        deployment_name="ultra",
        static_node_count="2",
        **RESERVED,
    ),
    "gke-a4x": _sample(
        "gke-a4x/gke-a4x.yaml",
        "gke-a4x-deployment.yaml",
        deployment_name="a4x",
        static_node_count="2",
        num_node_pools="2",
        **RESERVED,
    ),
}
