"""Parsing and range checks for the RUNNER_* variables that are not plain text."""

import re
from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, ByteSize, Field, ValidationError, create_model, field_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from browser_runner.errors import InputError


def _binary_units(text: str) -> str:
    """`2g` and `512m` mean what they mean to Docker."""
    return re.sub(r"(?i)([kmg])(?:b|i)?$", r"\1ib", text)


def _enough_memory(size: int) -> int:
    if size < 128 * 1024**2:
        raise ValueError("a browser needs at least 128m. Give a size with its unit, such as 2g.")
    return int(size)


def _uids(text: str) -> range:
    found = re.fullmatch(r"([0-9]{1,10}) *- *([0-9]{1,10})", text)
    first, last = map(int, found.groups()) if found else (0, 0)
    if not 1000 <= first <= last - 99 or last >= 2**31:
        raise ValueError("give the first and the last of at least 100 uids, from 1000 up, such as 20000-59999.")
    return range(first, last + 1)


def _namespace(text: str) -> str:
    if not re.fullmatch("[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?", text):
        raise ValueError("a namespace's name has up to 63 letters, digits and hyphens.")
    return text


_NARROWER: dict[str, Any] = {
    "memory": Annotated[ByteSize, BeforeValidator(_binary_units), AfterValidator(_enough_memory)],
    "cpus": Annotated[float, Field(ge=0.01, allow_inf_nan=False)],
    "pids": Annotated[int, Field(gt=0)],
    "kubernetes_namespace": Annotated[str, AfterValidator(_namespace)],
    "kubernetes_uids": Annotated[str, AfterValidator(_uids)],
}


class _Variables(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="RUNNER_")

    @field_validator("*", mode="before")
    @classmethod
    def _tidy(cls, text: str) -> str:
        return text.strip().lower()


def parse_variables(types: Mapping[str, Any]) -> dict[str, Any]:
    """The values of the named settings, all of which are set."""
    definitions: dict[str, Any] = {name: (_NARROWER.get(name, kind), ...) for name, kind in types.items()}
    try:
        return dict(create_model("Variables", __base__=_Variables, **definitions)())
    except ValidationError as error:
        problems = (
            f"RUNNER_{str(problem['loc'][0]).upper()}: {problem['msg'].removeprefix('Value error, ')}"
            for problem in error.errors()
        )
        raise InputError("\n".join(problems)) from None
