"""Packages to add to the sandbox image: the operator's, or those that a job lists in its header (PEP 723)."""

import hashlib
import re
from dataclasses import dataclass

from browser_runner.errors import InputError
from browser_runner.terminal import one_line

_HEADER = re.compile(r"^# /// script\r?\n((?:#(?: .*)?\r?\n)+?)# ///\r?$", re.MULTILINE)
# A name, with extras, versions and markers. Not an option, a path or a URL: pip would fetch or run what those name.
_REQUIREMENT = re.compile(
    r"(?!.*( -|\.(whl|zip|tar|tgz|gz|bz2|xz)\b))"
    r"[A-Za-z0-9][\w.-]* *(\[[\w, .-]*\])? *([<>=!~][\w.*+!<>=~, ]*)?(;[\w.<>=!~'\"() -]*)?",
    re.ASCII,
)
_DEBIAN_PACKAGE = re.compile(r"[a-z0-9][a-z0-9+.-]+")


@dataclass(frozen=True, slots=True)
class Packages:
    """Building a source package runs its code with the host's network, so a job's own list takes only wheels."""

    pip: tuple[str, ...] = ()
    apt: tuple[str, ...] = ()
    wheels_only: bool = False

    def __post_init__(self) -> None:
        for names, form, example in ((self.pip, _REQUIREMENT, "lxml>=5"), (self.apt, _DEBIAN_PACKAGE, "git")):
            for name in names:
                if not form.fullmatch(name):
                    raise InputError(f"{one_line(name[:100])!r} is not a package's name. Write one such as {example}.")

    def image_name(self, base: str) -> str:
        """`base` is the id of the image that they are added to."""
        contents = repr((base, sorted(self.pip), sorted(self.apt), self.wheels_only))
        return f"browser-runner-packages:{hashlib.sha256(contents.encode()).hexdigest()[:12]}"


def inline_packages(source: str, name: str) -> Packages | None:
    """The `dependencies` in a job's `# /// script` header, less Playwright, which the image has."""
    if not (header := _HEADER.search(source)):
        return None
    import tomllib

    try:
        listed = tomllib.loads(re.sub("(?m)^# ?", "", header[1])).get("dependencies", [])
        if not isinstance(listed, list) or not all(isinstance(one, str) for one in listed):
            raise InputError('dependencies must be a list, such as ["lxml"].')
        wanted = tuple(one.strip() for one in listed if not re.match(r"\s*playwright(?![\w.-])", one, re.IGNORECASE))
        return Packages(wanted, wheels_only=True) if wanted else None
    except (ValueError, RecursionError, InputError) as error:
        raise InputError(f"{name}, in its `# /// script` header: {error}") from None
