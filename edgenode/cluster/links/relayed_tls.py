"""Mutual TLS through a tunnel, between two nodes that cannot dial each other."""

import ssl
from collections.abc import Callable
from typing import TypeVar

from edgenode import limits
from edgenode.cluster.folder import Folder
from edgenode.cluster.links.tunnels import Carrier
from edgenode.errors import ClusterError, UnavailableError
from edgenode.membership import NODE, Member

_LENGTH_BYTES = 4
_READ_BYTES = 64 * limits.KIB

T = TypeVar("T")


async def secured(tunnel: Carrier, folder: Folder, peer: Member, has_dialled: bool) -> Carrier:
    """Carries whole frames, once the other end has proved to be `peer`."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT if has_dialled else ssl.PROTOCOL_TLS_SERVER)
    context.check_hostname, context.verify_mode = False, ssl.CERT_REQUIRED
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    if not has_dialled:
        context.num_tickets = 0
    context.load_cert_chain(folder.certificate_file(NODE), folder.key_file(NODE))
    context.load_verify_locations(cadata=peer.certificate.decode())
    session = _TlsSession(tunnel, context, has_dialled)
    await session.handshake()
    if session.tls.getpeercert(binary_form=True) != ssl.PEM_cert_to_DER_cert(peer.certificate.decode()):
        raise ClusterError(f"the relay led to another than {peer.name}")
    return Carrier(session.read_frame, session.write_frame)


class _TlsSession:
    """TLS in memory, with each frame behind its length."""

    def __init__(self, tunnel: Carrier, context: ssl.SSLContext, has_dialled: bool) -> None:
        self._tunnel, self._incoming, self._outgoing = tunnel, ssl.MemoryBIO(), ssl.MemoryBIO()
        self.tls = context.wrap_bio(self._incoming, self._outgoing, server_side=not has_dialled)
        self._plain = bytearray()
        self._is_established = False

    async def handshake(self) -> None:
        await self._complete(self.tls.do_handshake)
        await self._tunnel.write(self._outgoing.read())
        self._is_established = True

    async def read_frame(self) -> bytes:
        size = int.from_bytes(await self._read(_LENGTH_BYTES), "big")
        if size > limits.FRAME_MAX_BYTES:
            raise ClusterError("it sent a frame that is too large")
        return await self._read(size)

    async def write_frame(self, frame: bytes) -> None:
        self.tls.write(len(frame).to_bytes(_LENGTH_BYTES, "big") + frame)
        await self._tunnel.write(self._outgoing.read())

    async def _read(self, size: int) -> bytes:
        while len(self._plain) < size:
            if not (content := await self._complete(lambda: self.tls.read(_READ_BYTES))):
                raise UnavailableError("it ended the link")
            self._plain += content
        content = bytes(self._plain[:size])
        del self._plain[:size]
        return content

    async def _complete(self, step: Callable[[], T]) -> T:
        while True:
            try:
                return step()
            except ssl.SSLWantReadError:
                # Later on only `write_frame` writes, so that the records keep their order.
                if not self._is_established:
                    await self._tunnel.write(self._outgoing.read())
                if not (received := await self._tunnel.read()):
                    raise UnavailableError("the relay ended the tunnel") from None
                self._incoming.write(received)
