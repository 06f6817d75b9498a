"""Streams that own only a few of the GPU's SMs, through the driver's green contexts."""

from functools import cache

import torch
from cuda.bindings import driver


def _checked(result):
    status, *values = result
    assert status == driver.CUresult.CUDA_SUCCESS, status
    return values[0]


@cache
def _green_context(sms, large_clusters):
    torch.cuda.synchronize()
    device = _checked(driver.cuDeviceGet(torch.cuda.current_device()))
    kind = driver.CUdevResourceType.CU_DEV_RESOURCE_TYPE_SM
    whole = _checked(driver.cuDeviceGetDevResource(device, kind))
    flags = 0 if large_clusters else 1  # CU_DEV_SM_RESOURCE_SPLIT_IGNORE_SM_COSCHEDULING
    parts = _checked(driver.cuDevSmResourceSplitByCount(1, whole, flags, sms))
    description = _checked(driver.cuDevResourceGenerateDesc(parts[:1], 1))
    default_stream = driver.CUgreenCtxCreate_flags.CU_GREEN_CTX_DEFAULT_STREAM
    return _checked(driver.cuGreenCtxCreate(description, device, default_stream))


def stream_on(sms, large_clusters=True):
    """Streams made with the same arguments share their SMs. The driver may round `sms` up."""
    flags = driver.CUstream_flags.CU_STREAM_NON_BLOCKING
    handle = _checked(driver.cuGreenCtxStreamCreate(_green_context(sms, large_clusters), flags, 0))
    torch.cuda.synchronize()
    return torch.cuda.ExternalStream(int(handle))
