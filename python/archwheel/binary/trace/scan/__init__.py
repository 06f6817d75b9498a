"""Finds the addresses that machine code names."""
