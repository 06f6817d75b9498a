"""What people have (wheels, environments, images, lock files), as files to read."""
