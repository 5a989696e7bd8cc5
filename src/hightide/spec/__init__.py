"""What users write, as models. Nothing here uses the network."""
