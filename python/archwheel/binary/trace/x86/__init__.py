"""Reading x86-64 machine code, with libraries that have wheels for every CPU type."""
