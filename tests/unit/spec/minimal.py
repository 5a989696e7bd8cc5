"""A small blueprint to add modules to."""

import textwrap

import pytest

from hightide.spec.loading import Source, load
from hightide.spec.problems import InputError

HEAD = """\
blueprint_name: minimal
vars:
  project_id: example-project
  deployment_name: demo
  region: us-central1
  zone: us-central1-a
{variables}
deployment_groups:
- group: primary
  modules:
  - id: network
    source: modules/network/vpc
    settings:
      subnetwork_name: nodes
      secondary_ranges:
        nodes:
        - {{range_name: pods, ip_cidr_range: 10.4.0.0/14}}
        - {{range_name: services, ip_cidr_range: 10.0.32.0/20}}
  - id: gke_cluster
    source: modules/scheduler/gke-cluster
    use: [{use}]
    settings: {{{cluster}}}
"""


def blueprint(modules="", cluster="", use="network", variables=""):
    head = HEAD.format(cluster=cluster, use=use, variables=textwrap.indent(variables, "  "))
    return head + textwrap.indent(textwrap.dedent(modules), "  ")


def module(source, settings="", use="gke_cluster", name="it"):
    lines = textwrap.indent(textwrap.dedent(settings), "    ")
    return f"- id: {name}\n  source: modules/{source}\n  use: [{use}]\n  settings:\n{lines}\n"


def pool(settings="", use="gke_cluster", name="pool"):
    return module("compute/gke-node-pool", settings, use, name)


def read(text, **variables):
    return load(Source(text, variables=variables))


def problems(text, **variables):
    """Each problem's message, with the text of its line."""
    with pytest.raises(InputError) as caught:
        read(text, **variables)
    lines = text.splitlines()
    return [(lines[one.line - 1].strip() if one.line else None, one.message) for one in caught.value.problems]


def warned(loaded, words):
    return [warning for warning in loaded.warnings if words in warning.message]
