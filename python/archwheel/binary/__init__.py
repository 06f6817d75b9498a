"""Readers for wheels, host ELF files, fatbins, cubins and PTX: facts, no policy."""
