"""What each flow does, free of Prefect so that teardown needs no server."""
