"""`vllm serve` with the plugin beside stock, end to end."""
