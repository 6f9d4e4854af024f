"""Membership changes that wait for a block. The first to be ordered makes the others void."""

from collections.abc import Sequence
from dataclasses import dataclass

from edgenode.consensus.chain import Chain
from edgenode.consensus.committee import Rejected
from edgenode.consensus.effects import EffectBuffer
from edgenode.limits import CHANGE_MAX_BYTES, PENDING_CHANGES_MAX
from edgenode.wire import consensus_pb2 as wire


@dataclass
class _Waiting:
    signed: bytes
    expires_at: int
    is_own: bool


class Changes:
    def __init__(self, buffer: EffectBuffer) -> None:
        self._buffer = buffer
        self._waiting: dict[bytes, _Waiting] = {}

    @property
    def oldest(self) -> bytes:
        return next((each.signed for each in self._waiting.values()), b"")

    def add(self, chain: Chain, signed: bytes, expires_at: int, *, is_own: bool) -> None:
        if len(signed) > CHANGE_MAX_BYTES:
            raise Rejected("oversized")
        known = (digest for digest, each in self._waiting.items() if each.signed == signed)
        digest = next(known, None) or chain.successor(signed).digest
        if digest not in self._waiting and len(self._waiting) >= PENDING_CHANGES_MAX:
            raise Rejected("over quota")
        waiting = self._waiting.setdefault(digest, _Waiting(signed, expires_at, is_own))
        if is_own:
            waiting.expires_at, waiting.is_own = max(waiting.expires_at, expires_at), True

    def resend(self, now: int, voters: Sequence[str], leaders: Sequence[str]) -> None:
        self._waiting = {digest: each for digest, each in self._waiting.items() if now < each.expires_at}
        for each in self._waiting.values():
            self._buffer.send(voters if each.is_own else leaders, wire.ConsensusMessage(change=each.signed))

    def clear(self) -> None:
        self._waiting.clear()
