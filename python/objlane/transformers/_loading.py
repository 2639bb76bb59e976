"""from_pretrained() for the classes of Transformers."""

from __future__ import annotations

import errno
import functools
import importlib.util
import weakref
from collections.abc import Iterable
from typing import Any

from .._client import Client
from .._options import RequestOptions, Url
from .._pretrained import names
from .._pretrained.loading import Load, check_class, require
from .._pretrained.mirror import Mirror
from . import _early
from ._hooks import hooks

_WEIGHTS = (
    *("model.safetensors", "model.safetensors.index.json"),
    *("pytorch_model.bin", "pytorch_model.bin.index.json"),
)


def _has_base(cls: type, *class_names: str) -> bool:
    """By name, as importing the classes that a tokenizer does not need takes seconds."""
    return any(base.__name__ in class_names for base in cls.__mro__)


def _is_legacy() -> bool:
    return importlib.util.find_spec("transformers.core_model_loading") is None


def _require_weights(mirror: Mirror) -> None:
    if "transformers_weights" not in mirror.read_json(mirror.needs.subfolder + names.CONFIG):
        require(mirror, [names.with_variant(name, mirror.needs.variant) for name in _WEIGHTS])


def _load_model(
    cls: Any, url: Url, args: tuple[Any, ...], kwargs: dict[str, Any], load: Load, base: Url | None
) -> Any:
    mirror = load.look(url, load.needs(weights=True, texts=False))
    has_config = mirror.has(mirror.needs.subfolder + names.CONFIG)
    is_adapter = not has_config and mirror.has(mirror.needs.subfolder + names.ADAPTER_CONFIG)
    if base is not None and not is_adapter:
        raise ValueError(f"base_model= is for an adapter, and {mirror.source.shown} is none")
    if not is_adapter and kwargs.get("config") is None:
        require(mirror, [names.CONFIG])
    if file := _early.likely_file(mirror, kwargs):
        mirror.open_early(file)
    mirror.fill()
    if is_adapter:
        if importlib.util.find_spec("peft") is None:
            raise ImportError(f"{mirror.source.shown} is an adapter, which needs the package peft")
        require(mirror, names.ADAPTER_WEIGHTS)
        load.base_of(mirror, base)
    else:
        _require_weights(mirror)
    if not _is_legacy():
        mirror.place_pickled = functools.partial(
            _early.place_pickled, weakref.proxy(mirror), kwargs
        )
        if file:
            _early.start(cls, mirror, file, kwargs)
    result = load.run(cls, hooks(), str(mirror.path), *args)
    model = result[0] if isinstance(result, tuple) else result
    if _is_legacy() and "disk" in (getattr(model, "hf_device_map", None) or {}).values():
        raise ValueError('objlane needs Transformers 5 for a device_map that uses "disk"')
    return result


def _load_other(cls: Any, url: Url, args: tuple[Any, ...], load: Load) -> Any:
    is_config = _has_base(cls, "AutoConfig", "PreTrainedConfig", "PretrainedConfig")
    is_generation = _has_base(cls, "GenerationConfig")
    own = frozenset(getattr(cls, "vocab_files_names", {}).values())
    mirror = load.look(url, load.needs(weights=False, texts=not is_config, more=own))
    if is_config:
        require(mirror, [names.CONFIG])
    elif not mirror.sizes:
        require(mirror, ["generation_config.json" if is_generation else "tokenizer or processor"])
    mirror.fill()
    try:
        result = load.run(cls, (), str(mirror.path), *args)
    except (ImportError, TypeError):  # as Transformers 4 fails without a vocabulary
        if "Tokenizer" in cls.__name__:
            _require_vocabulary(mirror, own)
        raise
    except ValueError as error:  # Transformers 5 would advise installing sentencepiece
        if "instantiate the backend tokenizer" in str(error):
            _require_vocabulary(mirror, own)
        raise
    # For other models it makes a tokenizer that knows only the special tokens.
    if _has_base(type(result), "PreTrainedTokenizerBase") and result.vocab_files_names:
        _require_vocabulary(mirror, result.vocab_files_names.values())
    return result


def _require_vocabulary(mirror: Mirror, own: Iterable[str]) -> None:
    if not {*own, *names.VOCABULARIES} & {names.base(name) for name in mirror.sizes}:
        message = f"{mirror.source.shown} has no tokenizer.json, and no other vocabulary"
        raise FileNotFoundError(errno.ENOENT, message)


def from_pretrained(
    cls: Any,
    url: Url,
    *args: Any,
    base_model: Url | None = None,
    client: Client | None = None,
    options: RequestOptions | None = None,
    **kwargs: Any,
) -> Any:
    """cls.from_pretrained(), for a folder in a store. Weights go straight to their device.

    `cls` is any Auto or concrete class of a model, tokenizer, processor or config, and takes its
    usual arguments. For the folder of an adapter, `base_model` is the URL of the model under it.
    """
    check_class(cls)
    with Load(client, options, kwargs) as load:
        if _has_base(cls, "PreTrainedModel", "_BaseAutoModelClass"):
            return _load_model(cls, url, args, kwargs, load, base_model)
        return _load_other(cls, url, args, load)
