"""Load and save PyTorch tensors as safetensors, between S3 or files and the CPU or a GPU."""

from ._loading import iter_tensors, load_file, load_metadata, load_model, load_model_files
from ._saving import save_file, save_model, save_model_files

__all__ = [
    "iter_tensors",
    "load_file",
    "load_metadata",
    "load_model",
    "load_model_files",
    "save_file",
    "save_model",
    "save_model_files",
]
