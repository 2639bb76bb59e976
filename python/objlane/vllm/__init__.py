"""vLLM's `--load-format objlane`. Importing this needs no vLLM."""

from ._folder import prepare

__all__ = ["prepare", "register"]


def register() -> None:
    """The entry point, which vLLM calls in each of its processes."""
    from vllm.model_executor.model_loader import register_model_loader

    from ._loader import ObjlaneModelLoader

    register_model_loader("objlane")(ObjlaneModelLoader)
