"""Which files could make the operator's machine run a job's code."""

from pathlib import PurePosixPath

HEAD_SIZE = 8

_MAGIC = {
    (b"\x7fELF",): "a Linux program",
    (b"MZ\x90", b"MZP\0", b"MZx\0", b"MZ\0", b"MZ\x80", b"MZ@\0"): "a Windows program",
    (b"\xfe\xed\xfa\xce", b"\xfe\xed\xfa\xcf", b"\xce\xfa\xed\xfe", b"\xcf\xfa\xed\xfe"): "a macOS program",
    (b"\xca\xfe\xba\xbe",): "a macOS or Java program",
    (b"#!", b"\xef\xbb\xbf#!"): "a script",
    (b"L\0\0\0\x01\x14\x02\0",): "a Windows shortcut",
}

_EXTENSIONS = """
    apk app appimage appx bash bat cmd com command cpl crx deb desktop dll dmg dylib exe fish hta jar jnlp jse ksh lnk
    msi msix msp pif pkg ps1 psm1 pth pyc pyw pyz reg rpm run scf scpt scr sh so terminal url vbe vbs wsf wsh xll
    xpi zsh
"""
_PROGRAM_SUFFIXES = frozenset(f".{extension}" for extension in _EXTENSIONS.split())


def why_executable(name: str, head: bytes, *, has_mode_bit: bool) -> str | None:
    path = PurePosixPath(name)
    for starts, kind in _MAGIC.items():
        if head.startswith(starts):
            return f"it begins like {kind}"
    # Windows ignores dots and spaces at the end of a name.
    if (suffix := PurePosixPath(path.name.rstrip(". ").lower()).suffix) in _PROGRAM_SUFFIXES:
        return f"its name ends in {suffix}"
    if has_mode_bit:
        return "it is marked executable"
    if any(part.startswith(".") for part in path.parts):
        return "its path is hidden, like .git/config and other settings that name programs to run"
    return None
