description: A deleted cluster leaves a firewall rule and an endpoint group behind, and they block the VPC's deletion.
leftovers: [firewall, network_endpoint_group]
