"""Checks JSON against an SDK's TypedDicts. Unlike pydantic, it is eager and refuses unknown members."""

from collections.abc import Iterable, Mapping
from types import UnionType
from typing import Annotated, Any, Literal, Required, Union, get_args, get_origin

from typing_extensions import get_type_hints, is_typeddict


def check(value: Any, kind: Any, at: str = "body") -> None:
    origin, arguments = get_origin(kind), get_args(kind)
    if origin in (Required, Annotated):
        check(value, arguments[0], at)
    elif origin in (Union, UnionType):
        _check_union(value, arguments, at)
    elif origin is Literal:
        assert value in arguments, f"{at} is not one of {arguments}"
    elif is_typeddict(kind):
        _check_members(value, get_type_hints(kind, include_extras=True), at)
    elif origin in (dict, Mapping):
        assert isinstance(value, dict), f"{at} is not an object"
    elif origin in (list, Iterable) or getattr(origin, "__name__", "").startswith("Sequence"):
        assert isinstance(value, list), f"{at} is not an array"
        for index, item in enumerate(value):
            check(item, arguments[0], f"{at}[{index}]")
    elif kind is not object:
        assert type(value) is kind or (kind is float and type(value) is int), f"{at} is not a {kind}"


def _check_union(value: Any, options: Iterable[Any], at: str) -> None:
    faults = []
    for option in options:
        try:
            return check(value, option, at)
        except AssertionError as fault:
            faults.append(str(fault))
    raise AssertionError("; ".join(faults))


def _check_members(value: Any, members: Mapping[str, Any], at: str) -> None:
    assert isinstance(value, dict), f"{at} is not an object"
    for name in value:
        assert name in members, f"{at}.{name} is unknown"
    for name, kind in members.items():
        if name in value:
            check(value[name], kind, f"{at}.{name}")
        else:
            assert get_origin(kind) is not Required, f"{at}.{name} is missing"
