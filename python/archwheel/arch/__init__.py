"""SMs, images, the compatibility rule and the list parser. Standard library only."""
