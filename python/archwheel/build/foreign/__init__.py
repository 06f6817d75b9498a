"""Builds a project that knows nothing of archwheel, through its own PEP 517 backend."""
