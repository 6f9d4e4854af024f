"""Small devices that classify images together."""

import importlib
import os
from typing import TYPE_CHECKING, Any

from edgenode.errors import (
    CertificateError,
    ClusterError,
    DeadlineError,
    EdgenodeError,
    ImageError,
    ModelError,
    OverloadedError,
    UnavailableError,
    UsageError,
)

if TYPE_CHECKING:
    from edgenode.client.async_client import AsyncClient
    from edgenode.client.sync_client import Client
    from edgenode.fleet.fleet import Fleet
    from edgenode.inference.request import Result

# ONNX Runtime reports to its vendor unless this is set before its first import.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
# Otherwise gRPC prints a line for each refused handshake and each closed connection.
os.environ.setdefault("GRPC_VERBOSITY", "NONE")
# gRPC's own resolver skips the system's, which is the one that knows names such as ridge.local.
os.environ.setdefault("GRPC_DNS_RESOLVER", "native")

__version__ = "0.2.0"
__all__ = [
    "AsyncClient",
    "CertificateError",
    "Client",
    "ClusterError",
    "DeadlineError",
    "EdgenodeError",
    "Fleet",
    "ImageError",
    "ModelError",
    "OverloadedError",
    "Result",
    "UnavailableError",
    "UsageError",
]

# Imported on first use, so that the daemon and `--help` do not pay for the SDK.
_HOMES = {
    "AsyncClient": "client.async_client",
    "Client": "client.sync_client",
    "Fleet": "fleet.fleet",
    "Result": "inference.request",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'edgenode' has no attribute {name!r}")
    return getattr(importlib.import_module(f"edgenode.{_HOMES[name]}"), name)
