"""What runs on this machine: the local Prefect server, its worker, and programs from conda-forge."""
