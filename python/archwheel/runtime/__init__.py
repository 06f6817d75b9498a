"""What runs inside a user's process: which back end serves an op on a GPU, and why."""
