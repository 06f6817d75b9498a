"""Writing an index, and choosing and installing from one."""
