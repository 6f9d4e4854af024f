"""A way to a node that this machine cannot dial, through a node that has a link to it."""

import contextlib
import socket
import threading
from collections.abc import Iterator

import grpc

from edgenode import limits
from edgenode.cluster import addresses, rpc
from edgenode.wire import peer_pb2 as wire

_READ_BYTES = 16 * limits.KIB


class LoopbackForwarder:
    """A port for gRPC to dial, since it takes no other kind of stream. TLS runs through it to the node itself."""

    def __init__(self, relay: grpc.Channel, target: str) -> None:
        self._relay, self._target = relay, target
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = addresses.join(*self._listener.getsockname())
        threading.Thread(target=self._keep_accepting, name="edgenode-tunnel", daemon=True).start()

    def close(self) -> None:
        """Connections that are open go on."""
        with contextlib.suppress(OSError), self._listener:
            self._listener.shutdown(socket.SHUT_RDWR)

    def _keep_accepting(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                caller = self._listener.accept()[0]
                threading.Thread(
                    target=self._carry, args=(caller,), name="edgenode-tunnel", daemon=True
                ).start()

    def _carry(self, caller: socket.socket) -> None:
        def outgoing() -> Iterator[wire.TunnelBytes]:
            yield wire.TunnelBytes(target=self._target)
            with contextlib.suppress(OSError):
                while content := caller.recv(_READ_BYTES):
                    yield wire.TunnelBytes(content=content)

        with caller, contextlib.suppress(OSError):
            caller.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            try:
                # A closed channel raises ValueError.
                with contextlib.suppress(grpc.RpcError, ValueError):
                    for message in rpc.TUNNEL.on(self._relay)(outgoing()):
                        caller.sendall(message.content)
            finally:
                caller.shutdown(socket.SHUT_RDWR)
