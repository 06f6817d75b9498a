"""From an arch list to a verified wheel: plan, toolchain, compilation and packing."""
