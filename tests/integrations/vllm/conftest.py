"""vLLM reads its environment and finds its platform on import, so both are settled here first."""

import os
import sys
from pathlib import Path

import pytest

from tests.integrations.vllm.engine import PLUGIN_ON_AND_OFFLINE

PLUGINS = str(Path(__file__).with_name("plugins"))
sys.path.append(PLUGINS)
os.environ.update(
    PLUGIN_ON_AND_OFFLINE,
    PYTHONPATH=os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), PLUGINS])),
    CUDA_VISIBLE_DEVICES="",  # vLLM then keeps Triton on, though it finds no driver
    TRITON_INTERPRET="1",
    VLLM_CPU_OMP_THREADS_BIND="nobind",
    OMP_NUM_THREADS="1",
)


@pytest.fixture(scope="session")
def configure(checkpoint, tmp_path_factory):
    """Makes an engine's configuration as `vllm serve` does, plugins included."""
    os.environ["VLLM_CACHE_ROOT"] = str(tmp_path_factory.mktemp("vllm"))
    from vllm import EngineArgs

    def configure(model=checkpoint, **options):
        return EngineArgs(
            model=str(model),
            skip_tokenizer_init=True,
            enforce_eager=True,
            max_model_len=256,
            compilation_config={"custom_ops": ["none"]},
            **options,
        ).create_engine_config()

    return configure


@pytest.fixture(scope="session")
def load_model(configure, tmp_path_factory):
    """Builds and loads a model as a worker does, in a process group of one."""
    from vllm import distributed
    from vllm.config import set_current_vllm_config
    from vllm.model_executor.model_loader import get_model

    with set_current_vllm_config(configure()):
        store = tmp_path_factory.mktemp("group") / "store"
        distributed.init_distributed_environment(1, 0, store.as_uri(), 0, "gloo")
        distributed.initialize_model_parallel()

    def load_model(config):
        with set_current_vllm_config(config):
            return get_model(vllm_config=config)

    yield load_model
    distributed.destroy_model_parallel()
    distributed.destroy_distributed_environment()
