"""Reads Cluster Toolkit blueprints as configurations."""
