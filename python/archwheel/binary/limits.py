"""Limits on what an input may ask of the readers. Each is far above any published wheel."""

MIB, GIB = 1 << 20, 1 << 30

MAX_WHEEL_ENTRIES = 500_000
MAX_WHEEL_DIRECTORY_BYTES = 128 * MIB
MAX_WHEEL_BYTES = 64 * GIB
MAX_FILE_BYTES = 16 * GIB
MAX_MANIFEST_BYTES = 64 * MIB
MAX_IMAGES_PER_LIBRARY = 500_000
MAX_IMAGE_BYTES = 1 * GIB
MAX_IMAGE_BYTES_PER_LIBRARY = 128 * GIB
# Places outside the fatbin sections that start like a fatbin and are not one.
MAX_FALSE_FATBINS = 1000
