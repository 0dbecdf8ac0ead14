"""Every private name of the docker library that we use. Importing this fails if one has moved."""

import socket
from typing import Any

import docker

# By method of the client, the private attributes that it is known to use.
_RELIED_ON = {"__init__": "_version", "build": "_set_auth_headers", "_get_raw_response_socket": "_response"}

for _method, _name in _RELIED_ON.items():
    if _name not in getattr(docker.APIClient, _method).__code__.co_names:
        raise ImportError(f"docker {docker.__version__} no longer has APIClient's {_name}. Install docker 7.")


def set_api_version(api: docker.APIClient, version: str) -> None:
    api._version = version  # type: ignore[attr-defined]


def build_without_credentials(api: docker.APIClient) -> None:
    """The library would run every credential helper, and fail if one is not on the PATH. Our bases are local."""
    api._set_auth_headers = lambda headers: None  # type: ignore[attr-defined]


def unwrap_attached(attached: Any) -> tuple[Any, Any]:
    """The socket or SSH channel behind `attach_socket`'s result, and the HTTP response that keeps it open."""
    return attached._sock if isinstance(attached, socket.SocketIO) else attached, attached._response  # type: ignore[attr-defined]
