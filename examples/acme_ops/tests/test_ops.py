"""Install a wheel first. With no GPU, only the last test runs."""

import pytest
import torch

import acme_ops

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@needs_gpu
def test_scale():
    x = torch.randn(3, 1000, device="cuda").T
    torch.testing.assert_close(acme_ops.scale(x, 2.5), x * 2.5)


@needs_gpu
def test_cluster_sum_runs_on_9_0_and_explains_itself_elsewhere():
    x = torch.arange(5000.0, device="cuda")
    if torch.cuda.get_device_capability() == (9, 0):
        assert acme_ops.cluster_sum(x).item() == sum(range(5000))
    else:
        with pytest.raises(acme_ops.BackendError, match="no kernel exists for this GPU"):
            acme_ops.cluster_sum(x)


def test_a_cpu_tensor_is_refused_by_name():
    with pytest.raises(acme_ops.BackendError, match="scale on cpu"):
        acme_ops.scale(torch.ones(4), 2.0)
