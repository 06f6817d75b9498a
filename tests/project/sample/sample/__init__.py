from ._archwheel import *  # noqa: F403


def slow_spare(x):
    return -1
