"""What a project is: its table of ops, and the stacks that it is built with."""
