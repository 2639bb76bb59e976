"""What a vLLM worker does up to a loaded model, for tests/vllm."""

import os

from support.torch_models import digest


def load(_dist, folder, flags, rendezvous, rank, size):
    """The loader's class, and a digest of the model that it gives."""
    os.environ |= {
        "VLLM_TARGET_DEVICE": "cpu",
        "CUDA_VISIBLE_DEVICES": "",
        "GLOO_SOCKET_IFNAME": "lo",
    }
    os.environ |= {"VLLM_HOST_IP": "127.0.0.1", "VLLM_NO_USAGE_STATS": "1", "HF_HUB_OFFLINE": "1"}

    from vllm.config import set_current_vllm_config
    from vllm.engine.arg_utils import EngineArgs
    from vllm.model_executor.model_loader import get_model_loader
    from vllm.utils.argparse_utils import FlexibleArgumentParser
    from vllm.utils.torch_utils import set_default_torch_dtype

    from vllm import distributed

    words = ["--model", folder, "--tensor-parallel-size", str(size), "--skip-tokenizer-init"]
    words += ["--enforce-eager", "--max-model-len", "128", *flags]
    parsed = EngineArgs.add_cli_args(FlexibleArgumentParser()).parse_args(words)
    config = EngineArgs.from_cli_args(parsed).create_engine_config()
    with set_current_vllm_config(config):
        distributed.init_distributed_environment(size, rank, f"file://{rendezvous}", rank, "gloo")
        try:
            distributed.initialize_model_parallel(size)
            loader = get_model_loader(config.load_config)
            # The rest of load_model() repacks weights for CPU kernels, which PyPI's build lacks.
            with set_default_torch_dtype(config.model_config.dtype):
                model = loader.create_model(config, config.model_config)
                loader.load_weights(model, config.model_config)
            return type(loader).__name__, digest(model.named_parameters())
        finally:
            distributed.destroy_model_parallel()
            distributed.destroy_distributed_environment()
