"""The newest CUDA that each branch of NVIDIA's Linux driver knows."""

CUDA_OF_DRIVER = {
    450: (11, 0), 455: (11, 1), 460: (11, 2), 465: (11, 3), 470: (11, 4),
    495: (11, 5), 510: (11, 6), 515: (11, 7), 520: (11, 8),
    525: (12, 0), 530: (12, 1), 535: (12, 2), 545: (12, 3), 550: (12, 4),
    555: (12, 5), 560: (12, 6), 565: (12, 7), 570: (12, 8), 575: (12, 9),
    580: (13, 0), 590: (13, 1), 595: (13, 2), 610: (13, 3), 615: (13, 4),
}  # fmt: skip


def cuda_of_driver(branch: int) -> tuple[int, int]:
    return max((cuda for each, cuda in CUDA_OF_DRIVER.items() if each <= branch), default=(10, 2))


def driver_of_cuda(known: tuple[int, ...]) -> int:
    return max((branch for branch, cuda in CUDA_OF_DRIVER.items() if cuda <= known), default=0)
