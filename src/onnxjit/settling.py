"""From the options and providers that a caller gives to those that a session compiles with."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from onnxjit import errors, process
from onnxjit.environment import CPU_PROVIDER, PROVIDERS_ENTRY, get_available_providers
from onnxjit.options import SessionOptions, provider_entry

type Providers = Sequence[str | tuple[str, Mapping[str, Any]]]
type ProviderOptions = Sequence[Mapping[str, Any]]


def snapshot(options: SessionOptions) -> SessionOptions:
    """Callers reuse their options, and change them, for further sessions."""
    if not isinstance(options, SessionOptions):
        raise TypeError(f"expected onnxjit.SessionOptions, got {type(options)}")
    return replace(
        options,
        config_entries=dict(options.config_entries),
        dimension_overrides=dict(options.dimension_overrides),
        denotation_overrides=dict(options.denotation_overrides),
        initializers=dict(options.initializers),
        providers=dict(options.providers),
    )


def settled(given: SessionOptions) -> SessionOptions:
    """Providers become configuration entries, which the compiler and the cache's key read."""
    options = snapshot(given)
    if options.providers.keys() - {CPU_PROVIDER}:
        options.config_entries[PROVIDERS_ENTRY] = ",".join(options.providers)
    for provider, own in options.providers.items():
        options.config_entries |= {provider_entry(provider, key): own[key] for key in own}
    if not options.use_per_session_threads:
        options.intra_op_num_threads = process.global_threads
    if options.intra_op_num_threads < 0:
        raise errors.InvalidArgument(
            f"intra_op_num_threads cannot be negative, but is {options.intra_op_num_threads}"
        )
    return options


def available_among(
    providers: Providers | None, options: ProviderOptions | None
) -> dict[str, dict[str, str]]:
    """The options of each, in the order given. Any other provider gives a warning."""
    if isinstance(providers, str):
        raise ValueError(f"providers must be a list, such as [{providers!r}]")
    if options and len(options) != len(providers or ()):
        raise ValueError("'providers' and 'provider_options' should be the same length")
    chosen: dict[str, dict[str, str]] = {}
    for number, provider in enumerate(providers or ()):
        listed = options[number] if options else {}
        name, own = (provider, listed) if isinstance(provider, str) else provider
        if name == CPU_PROVIDER or name in get_available_providers():
            chosen.setdefault(name, {str(key): str(value) for key, value in (own or {}).items()})
        else:
            available = ", ".join(get_available_providers())
            message = f"The provider {name!r} is not available. These are: {available}."
            warnings.warn(message, UserWarning, stacklevel=3)
    return chosen
