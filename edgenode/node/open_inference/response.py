"""Writing Open Inference Protocol responses from a query's reply."""

import base64
from collections.abc import Iterable, Sequence
from functools import lru_cache

import numpy as np

from edgenode.consensus import Verifier
from edgenode.errors import EdgenodeError, rebuild
from edgenode.node.open_inference.request import LENGTH, PROBABILITIES, VERSION, InferSpec
from edgenode.wire import inference_pb2 as oip
from edgenode.wire import node_pb2 as wire


class Answers:
    """The answers to one query, to be dealt out to the requests that shared it."""

    def __init__(self, plan: InferSpec, reply: wire.Reply, count: int, columns: dict[str, int]) -> None:
        self._plan, self._columns = plan, columns
        self._failures: dict[int, EdgenodeError] = {
            place: rebuild(each.kind, each.message) for place, each in reply.failures.items()
        }
        self._probabilities = reply.probabilities
        self._certificates = reply.certificates[:]
        self._ranked: list[Sequence[tuple[str, float]]] = []
        if plan.classification and not self._certificates:
            scores = list(zip(reply.top_labels, reply.top_probabilities, strict=True))
            width = len(scores) // count
            self._ranked = [scores[start : start + width] for start in range(0, len(scores), width)]

    def read_certificates(self, verifier: Verifier) -> None:
        """A decision signs only its likeliest classes. The others get 0."""
        rows = np.zeros((len(self._certificates), len(self._columns)), "<f4")
        for place, certificate in enumerate(self._certificates):
            top: Sequence[tuple[str, float]] = ()
            if place not in self._failures:
                decision = verifier.verify(certificate)
                top = decision.top
                if decision.label is None or not all(label in self._columns for label, _ in top):
                    top, self._failures[place] = (
                        (),
                        EdgenodeError(
                            "The cluster decided on none of its present classes: see `edgenode history`."
                        ),
                    )
            self._ranked.append(top)
            for label, probability in top:
                rows[place, self._columns[label]] = probability
        self._probabilities = rows.tobytes()

    def response(self, request_id: str, start: int, end: int) -> oip.ModelInferResponse | EdgenodeError:
        if self._failures:
            for place in range(start, end):
                if error := self._failures.get(place):
                    return type(error)(f"Image {place - start}: {error}")
        plan, width = self._plan, len(self._columns)
        response = oip.ModelInferResponse.FromString(_outline(plan, end - start, width))
        response.id = request_id
        for name in plan.outputs:
            if name != PROBABILITIES:
                raw = _strings(map(base64.b64encode, self._certificates[start:end]))
            elif plan.classification:
                raw = _strings(text for ranked in self._ranked[start:end] for text in self._named(ranked))
            else:
                raw = self._probabilities[4 * width * start : 4 * width * end]
            response.raw_output_contents.append(raw)
        return response

    def _named(self, ranked: Sequence[tuple[str, float]]) -> list[bytes]:
        count = min(self._plan.classification, len(self._columns))
        if len(ranked) < count:
            signed = dict(ranked)
            ranked = [*ranked, *((label, 0.0) for label in self._columns if label not in signed)]
        return [f"{value:f}:{self._columns[label]}:{label}".encode() for label, value in ranked[:count]]


@lru_cache(maxsize=256)
def _outline(plan: InferSpec, count: int, width: int) -> bytes:
    """Serialized, because parsing a message is several times quicker than building one."""
    scores = ("BYTES", min(plan.classification, width)) if plan.classification else ("FP32", width)
    response = oip.ModelInferResponse(model_name=plan.mode, model_version=VERSION)
    for name in plan.outputs:
        datatype, columns = scores if name == PROBABILITIES else ("BYTES", 1)
        response.outputs.add(name=name, datatype=datatype, shape=(count, columns))
    return response.SerializeToString()


def _strings(elements: Iterable[bytes]) -> bytes:
    return b"".join([LENGTH.pack(len(each)) + each for each in elements])
