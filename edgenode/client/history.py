"""The results that consensus has decided, as one node keeps them."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timezone

from edgenode.client.search import find_node
from edgenode.client.session import Session
from edgenode.cluster import rpc
from edgenode.wire import node_pb2 as wire


@dataclass(frozen=True)
class AgreedEntry:
    """What every node's history says of one decided request."""

    height: int
    request_id: str
    # None if too many voters abstained.
    label: str | None
    confidence: float
    rule: str
    contested: bool
    backers: list[str]
    # Each voter's own label; None for an abstention.
    votes: dict[str, str | None]
    image_sha256: str


class HistoryEntry(AgreedEntry):
    """One decided request, as `edgenode history` prints it.

    `time` is no field, so two nodes' histories are equal, and so are their `asdict` forms.
    """

    # In UTC, by the node's own clock when it stored the decision. None if it only fetched it from a peer.
    time: str | None = None


def pages(
    session: Session, node: str | None, after_height: int, last_blocks: int | None
) -> Iterator[list[HistoryEntry]]:
    node = find_node(session, node)
    request = wire.HistoryRequest(after_height=after_height, last_blocks=last_blocks)
    while entries := session.call(rpc.HISTORY, node, request).entries:
        yield list(map(_entry, entries))
        request = wire.HistoryRequest(after_height=entries[-1].height)


def _entry(said: wire.HistoryEntry) -> HistoryEntry:
    entry = HistoryEntry(
        height=said.height,
        request_id=said.request_id,
        label=said.label if said.HasField("label") else None,
        confidence=round(said.confidence, 6),
        rule=said.rule,
        contested=said.contested,
        backers=list(said.backers),
        votes={node: said.votes[node] or None for node in sorted(said.votes)},
        image_sha256=said.image_digest.hex(),
    )
    if said.unix_time:
        with suppress(ValueError, OverflowError, OSError):  # A clock may be set to any year.
            entry.time = datetime.fromtimestamp(said.unix_time, timezone.utc).isoformat()
    return entry
