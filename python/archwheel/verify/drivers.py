"""The oldest Linux driver that loads an image, from NVIDIA's release tables."""

from archwheel.binary.fatbin import Entry

_FOR_PTX = {
    (6, 3): 410, (6, 4): 418, (6, 5): 440,
    (7, 0): 450, (7, 1): 455, (7, 2): 460, (7, 3): 465, (7, 4): 470,
    (7, 5): 495, (7, 6): 510, (7, 7): 515, (7, 8): 520,
    (8, 0): 525, (8, 1): 530, (8, 2): 535, (8, 3): 545, (8, 4): 550,
    (8, 5): 555, (8, 6): 565, (8, 7): 570, (8, 8): 575,
    (9, 0): 580, (9, 1): 590, (9, 2): 595, (9, 3): 610, (9, 4): 615,
}  # fmt: skip
# A cubin loads on any driver of its toolkit's major release.
_FOR_CUDA_MAJOR = {11: 450, 12: 525, 13: 580}
_FOR_ZSTD = 550

NEWEST_KNOWN = max(_FOR_PTX.values())


def driver_for_cuda(major: int) -> int:
    return NEWEST_KNOWN + 1 if major > max(_FOR_CUDA_MAJOR) else _FOR_CUDA_MAJOR.get(major, 0)


def driver_text(floor: int) -> str:
    is_known = floor <= NEWEST_KNOWN
    return f"driver {floor} or later" if is_known else f"a driver newer than {NEWEST_KNOWN}"


def too_old_message(cuda: int, driver: int | None) -> str:
    older = [major for major, floor in _FOR_CUDA_MAJOR.items() if floor <= (driver or 0)]
    other_fix = f", or install a build for CUDA {max(older)}" if older else ""
    return (
        f"CUDA {cuda} needs {driver_text(driver_for_cuda(cuda))}, and the driver is {driver}; "
        f"upgrade the driver{other_fix}"
    )


def lowest_driver(entry: Entry, toolkit: tuple[int, int] | None) -> int:
    """0 if any will do. Past NEWEST_KNOWN, the image is newer than the tables: a lower bound."""
    if entry.image.ptx:
        floor = (
            NEWEST_KNOWN + 1 if entry.version > max(_FOR_PTX) else _FOR_PTX.get(entry.version, 0)
        )
    else:
        floor = driver_for_cuda(toolkit[0] if toolkit else 0)
    return max(floor, _FOR_ZSTD if entry.compression == "zstd" else 0)
