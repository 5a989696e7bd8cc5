"""Bring a GKE TPU or GPU cluster up for a capacity window, prove it and take it down."""
