"""What a watcher asks of its node, beside classifying: whether there is a quorum, and that an alert be copied."""

from contextlib import suppress

from edgenode import limits
from edgenode.client.search import find_node
from edgenode.client.session import Session
from edgenode.cluster import rpc
from edgenode.cluster.folder import Folder
from edgenode.errors import ClusterError, EdgenodeError
from edgenode.problems import Problems
from edgenode.wire import fleet_pb2 as wire

CLUSTER, _QUORUM = "cluster", "quorum"
_NO_NODE = "No node answers, so a frame that comes now would go unexamined."


class NodeLink:
    """Notices a lost quorum or a dead cluster even while no frame comes."""

    def __init__(self, folder: Folder, problems: Problems) -> None:
        self._session, self._problems = Session(folder.path), problems
        self._node: str | None = None
        self._was_failing = False

    def close(self) -> None:
        self._session.close()

    def await_copy(self, node: str) -> None:
        """A fire may destroy the device just after its alert. The wait is short, and a failure changes nothing."""
        with suppress(EdgenodeError):
            self._session.call(rpc.AWAIT_COPY, node, wire.FleetRequest(), limits.COPY_WAIT_S + 1)

    def check_quorum(self) -> None:
        """It takes two checks in a row, so that nodes that start one after another raise no alert."""
        subject, sentence = self._ask()
        if sentence and self._was_failing and subject not in self._problems.by_subject():
            self._problems.report(subject, sentence)
        self._was_failing = bool(sentence)
        if subject == _QUORUM and self._problems.by_subject().get(CLUSTER) == _NO_NODE:
            self._problems.clear(CLUSTER)
        if not sentence:
            self._problems.clear(_QUORUM)

    def _ask(self) -> tuple[str, str]:
        try:
            self._node = self._node or find_node(self._session)
            missing = self._session.call(rpc.CHECK_QUORUM, self._node, wire.FleetRequest()).missing
        except ClusterError:  # An older release has no answer to give.
            return _QUORUM, ""
        except EdgenodeError:
            self._node = None
            return CLUSTER, _NO_NODE
        return _QUORUM, missing and f"{missing} Alerts go out unconfirmed until more nodes are back."
