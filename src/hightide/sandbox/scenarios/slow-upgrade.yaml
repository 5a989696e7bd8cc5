description: GKE upgrades the new control plane for ten minutes, then allows five operations at a time.
upgrade: {seconds: 600}
operation_cap: 5
