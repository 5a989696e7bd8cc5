"""A local Google Cloud. It imports nothing else from hightide."""
