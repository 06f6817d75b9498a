"""Runs every op and variant on the local GPUs against the reference."""
