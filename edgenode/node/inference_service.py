"""The Open Inference Protocol."""

from edgenode.cluster import rpc
from edgenode.cluster.gate import Handler
from edgenode.node.classify_service import ClassifyService
from edgenode.node.state import Node


class InferenceService:
    def __init__(self, node: Node, classify: ClassifyService) -> None:
        self._node = node
        self._classify = classify

    def handlers(self) -> dict[rpc.Rpc, Handler]:
        return {}
