"""The shapes of a cookie and of an origin's storage in JSON, with the other names that exporters give their keys."""

from typing import Annotated, Any

from pydantic import AliasChoices, BaseModel, BeforeValidator, ConfigDict, Field, JsonValue

from browser_runner.sessions.importers import fields
from browser_runner_proxy.secrets.cookies import SameSite

Flag = Annotated[bool | None, BeforeValidator(fields.flag)]


def _key(*names: str, default: object = None) -> Any:
    return Field(default, validation_alias=AliasChoices(*names))


class _Shape(BaseModel):
    model_config = ConfigDict(strict=True, hide_input_in_errors=True, defer_build=True)


class Partition(_Shape):
    site: str | None = _key("topLevelSite", "sourceOrigin")
    cross_site: Flag = _key("hasCrossSiteAncestor")


def _partition(value: object) -> object:
    return {"topLevelSite": value} if isinstance(value, str) else value


class JsonCookie(_Shape):
    """The names that end in "raw" are Cookie Quick Manager's; the capitalised ones are Selenium's for .NET."""

    name: str = _key("name", "Name", "Name raw", default=...)
    value: str = _key("value", "Value", "Content raw", default=...)
    domain: str | None = _key("domain", "Domain", "host")
    url: str | None = _key("url", "Host raw")
    path: str | None = _key("path", "Path", "Path raw")
    host_only: Flag = _key("hostOnly", "This domain only raw")
    secure: Flag = _key("secure", "Secure", "isSecure", "Send for raw")
    http_only: Flag = _key("httpOnly", "httponly", "HttpOnly", "IsHttpOnly", "isHttpOnly", "HTTP only raw")
    session: Flag = None
    expires: Annotated[float | None, BeforeValidator(fields.expiry)] = _key(
        "expirationDate", "expires", "expiry", "Expires raw", "Expiry", "Expires"
    )
    same_site: Annotated[SameSite | None, BeforeValidator(fields.same_site)] = _key(
        "sameSite", "samesite", "SameSite", "SameSite raw"
    )
    partition: Annotated[Partition | None, BeforeValidator(_partition)] = _key("partitionKey")
    opaque_partition: Flag = _key("partitionKeyOpaque")
    cross_site: Flag = _key("_crHasCrossSiteAncestor")
    jar: str | int | None = _key("storeId", "Store raw")


class Item(_Shape):
    name: str
    value: str


class _Keyed(_Shape):
    name: str
    keyPath: str | None = None
    keyPathArray: list[str] | None = None


class Index(_Keyed):
    multiEntry: bool
    unique: bool


class ObjectStore(_Keyed):
    autoIncrement: bool
    records: list[dict[str, JsonValue]]
    indexes: list[Index]


class Database(_Shape):
    name: str
    version: int
    stores: list[ObjectStore]


class JsonOrigin(_Shape):
    origin: str
    localStorage: list[Item] | None = None
    indexedDB: list[Database] | None = None
    sessionStorage: object = None
    opfs: object = None
