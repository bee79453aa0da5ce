"""The ranges of shapes that a TensorRT engine is built for."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from onnxjit import errors
from onnxjit.providers.interface import Port
from onnxjit.providers.settings import Settings

Sizes = tuple[int, ...]
"""An input's shape, or the values of an input that is itself a shape."""


class Range(NamedTuple):
    least: Sizes
    usual: Sizes
    most: Sizes

    def holds(self, sizes: Sizes) -> bool:
        bounds = zip(self.least, sizes, self.most, strict=True)
        return all(least <= size <= most for least, size, most in bounds)

    def including(self, sizes: Sizes) -> Range:
        least, most = (
            tuple(map(min, self.least, sizes, strict=True)),
            tuple(map(max, self.most, sizes, strict=True)),
        )
        return Range(least, sizes, most)

    def with_room_for(self, sizes: Sizes) -> Range:
        """A size that has left its range will probably go further the same way."""
        least = (a if n >= a else min(n, 1) for a, n in zip(self.least, sizes, strict=True))
        most = (b if n <= b else max(n, 2 * n) for b, n in zip(self.most, sizes, strict=True))
        return Range(tuple(least), sizes, tuple(most))

    def __str__(self) -> str:
        return f"{list(self.least)} to {list(self.most)}"


Profile = dict[str, Range]

_OPTIONS = [f"trt_profile_{bound}_shapes" for bound in ("min", "opt", "max")]
_ENTRY = re.compile(r"(.+):(-?\d+(?:x-?\d+)*)")


def holds(profile: Profile, sizes: Mapping[str, Sizes]) -> bool:
    return all(profile[name].holds(sizes[name]) for name in sizes)


def widenings(profile: Profile | None, sizes: Mapping[str, Sizes]) -> list[Profile]:
    """Profiles that hold `sizes`, the widest first.

    TensorRT refuses one whose bounds are not valid shapes for the network. Only the last is sure.
    """
    exact = {name: Range(own, own, own) for name, own in sizes.items()}
    if profile is None:
        return [exact]
    roomy = {name: profile[name].with_room_for(own) for name, own in sizes.items()}
    tight = {name: profile[name].including(own) for name, own in sizes.items()}
    return [roomy, exact] if roomy == tight else [roomy, tight, exact]


def read_profiles(settings: Settings) -> list[Profile]:
    """A name's second mention belongs to the second profile, and so on."""
    bounds = [_read_shapes(settings, option) for option in _OPTIONS]
    ranks = [{name: list(map(len, shapes)) for name, shapes in each.items()} for each in bounds]
    counts = {len(shapes) for shapes in bounds[0].values()}
    if not ranks[0] == ranks[1] == ranks[2] or len(counts) > 1:
        raise errors.InvalidArgument(
            f"{', '.join(_OPTIONS)} must name the same inputs, equally often and with equal ranks"
        )
    profiles = [
        {name: Range(*(each[name][index] for each in bounds)) for name in bounds[0]}
        for index in range(max(counts, default=0))
    ]
    for profile in profiles:
        for name, span in profile.items():
            if not span.holds(span.usual):
                raise errors.InvalidArgument(f"the profile of {name!r} must have min <= opt <= max")
    return profiles


def check_fit(port: Port, span: Range, *, is_shape: bool) -> None:
    if is_shape:
        fits = len(span.least) == (port.shape or (1,))[0]
    else:
        fits = len(span.least) == len(port.shape) and all(
            least >= 0 if size is None else least == size == most
            for least, size, most in zip(span.least, port.shape, span.most, strict=True)
        )
    if not fits:
        raise errors.InvalidArgument(
            f"the profile of {port.name!r}, {span}, does not fit its shape {list(port.shape)}"
        )


def _read_shapes(settings: Settings, option: str) -> dict[str, list[Sizes]]:
    shapes: dict[str, list[Sizes]] = {}
    for entry in filter(None, map(str.strip, settings.text(option).split(","))):
        if not (match := _ENTRY.fullmatch(entry)):
            raise settings.invalid(option, "like 'ids:1x8,mask:1x8'")
        shapes.setdefault(match[1], []).append(tuple(map(int, match[2].split("x"))))
    return shapes
