"""The shapes of a cookie and of an origin's storage in JSON, with the other names that exporters give their keys.

They are written for pydantic's core: importing pydantic itself would delay the start of every run with `--state`.
"""

import json
from collections.abc import Callable
from typing import Any

from pydantic_core import CoreConfig, CoreSchema, SchemaValidator
from pydantic_core import core_schema as core

from browser_runner.sessions.importers import fields


def _object(**keys: core.TypedDictField) -> CoreSchema:
    return core.typed_dict_schema(keys, config=CoreConfig(strict=True))


def _required(shape: CoreSchema, *names: str) -> core.TypedDictField:
    paths: list[list[str | int]] = [[name] for name in names]
    return core.typed_dict_field(shape, validation_alias=paths or None)


def _optional(shape: CoreSchema, *names: str) -> core.TypedDictField:
    return _required(core.with_default_schema(core.nullable_schema(shape), default=None), *names)


def _read_by(read: Callable[[object], object]) -> CoreSchema:
    return core.no_info_plain_validator_function(read)


def _as_partition(value: object) -> object:
    return {"topLevelSite": value} if isinstance(value, str) else value


_TEXT, _BOOLEAN, _ANYTHING, _FLAG = core.str_schema(), core.bool_schema(), core.any_schema(), _read_by(fields.flag)

_PARTITION = _object(
    site=_optional(_TEXT, "topLevelSite", "sourceOrigin"), cross_site=_optional(_FLAG, "hasCrossSiteAncestor")
)

# The names that end in "raw" are Cookie Quick Manager's; the capitalised ones are Selenium's for .NET.
COOKIE = SchemaValidator(
    _object(
        name=_required(_TEXT, "name", "Name", "Name raw"),
        value=_required(_TEXT, "value", "Value", "Content raw"),
        domain=_optional(_TEXT, "domain", "Domain", "host"),
        url=_optional(_TEXT, "url", "Host raw"),
        path=_optional(_TEXT, "path", "Path", "Path raw"),
        host_only=_optional(_FLAG, "hostOnly", "This domain only raw"),
        secure=_optional(_FLAG, "secure", "Secure", "isSecure", "Send for raw"),
        http_only=_optional(_FLAG, "httpOnly", "httponly", "HttpOnly", "IsHttpOnly", "isHttpOnly", "HTTP only raw"),
        session=_optional(_FLAG),
        expires=_optional(
            _read_by(fields.expiry), "expirationDate", "expires", "expiry", "Expires raw", "Expiry", "Expires"
        ),
        same_site=_optional(_read_by(fields.same_site), "sameSite", "samesite", "SameSite", "SameSite raw"),
        partition=_optional(core.no_info_before_validator_function(_as_partition, _PARTITION), "partitionKey"),
        opaque_partition=_optional(_FLAG, "partitionKeyOpaque"),
        cross_site=_optional(_FLAG, "_crHasCrossSiteAncestor"),
        jar=_optional(_read_by(str), "storeId", "Store raw"),
    )
)

_MAX_DEPTH = 250


def _not_too_deep(value: Any) -> object:
    level = [value]
    for _ in range(_MAX_DEPTH):
        nests = (each.values() if isinstance(each, dict) else each for each in level if isinstance(each, dict | list))
        if not (level := [member for nest in nests for member in nest]):
            return value
    raise ValueError("is nested too deeply")


def _without_nulls(shape: CoreSchema) -> CoreSchema:
    return core.no_info_after_validator_function(
        lambda keys: {name: value for name, value in keys.items() if value is not None}, shape
    )


def _keyed(**more: core.TypedDictField) -> CoreSchema:
    paths = {"keyPath": _optional(_TEXT), "keyPathArray": _optional(core.list_schema(_TEXT))}
    return _without_nulls(_object(name=_required(_TEXT), **paths, **more))


_STORE = _keyed(
    autoIncrement=_required(_BOOLEAN),
    records=_required(core.list_schema(core.dict_schema(_TEXT, _read_by(_not_too_deep)))),
    indexes=_required(core.list_schema(_keyed(multiEntry=_required(_BOOLEAN), unique=_required(_BOOLEAN)))),
)
_DATABASE = _object(
    name=_required(_TEXT), version=_required(core.int_schema()), stores=_required(core.list_schema(_STORE))
)


def _as_items(value: object) -> object:
    """Storage given as a map. A tool that dumps it may have parsed the values that were JSON."""
    if not isinstance(value, dict):
        return value
    compact = json.JSONEncoder(separators=(",", ":"), ensure_ascii=False).encode
    return [{"name": name, "value": item if isinstance(item, str) else compact(item)} for name, item in value.items()]


_ITEMS = core.no_info_before_validator_function(
    _as_items, core.list_schema(_object(name=_required(_TEXT, "name", "key"), value=_required(_TEXT)))
)

ORIGIN = SchemaValidator(
    _object(
        origin=_required(_TEXT),
        localStorage=_optional(_ITEMS, "localStorage", "local_storage"),
        indexedDB=_optional(core.list_schema(_DATABASE)),
        sessionStorage=_optional(_ITEMS, "sessionStorage", "session_storage"),
        opfs=_optional(_ANYTHING),
    )
)
