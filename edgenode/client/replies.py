"""From a reply's columns to one result for each request."""

import time
from collections.abc import Sequence

import numpy as np

from edgenode.client.request import Request
from edgenode.client.result import Result, Score
from edgenode.errors import UnavailableError, rebuild
from edgenode.wire import node_pb2 as wire


def read_fused(reply: wire.Reply, requests: Sequence[Request]) -> list[Result]:
    try:
        results = _rows(reply, requests)
        for place, failure in reply.failures.items():
            results[place] = requests[place].failure(rebuild(failure.kind, failure.message))
    except (IndexError, ValueError):
        raise UnavailableError("The node's reply is malformed.") from None
    return results


def _rows(reply: wire.Reply, requests: Sequence[Request]) -> list[Result]:
    now, mode = time.monotonic(), requests[0].options.mode
    scores = list(map(Score._make, zip(reply.top_labels, reply.top_probabilities, strict=True)))
    width, nodes, missing = len(scores) // len(requests), reply.nodes[:], reply.missing[:]
    results, stage_ends = [], reply.stage_ends[:]
    columns = zip(requests, reply.node_counts, reply.missing_counts, reply.stages, strict=True)
    for place, (request, node_count, missing_count, stages) in enumerate(columns):
        top = scores[place * width : (place + 1) * width]
        label, confidence = top[0]
        latency_ms = (now - request.started) * 1000
        used, lost = nodes[:node_count], missing[:missing_count]
        results.append(
            Result(request.file, mode, label, confidence, top, used, lost, stages, latency_ms, stage_ends)
        )
    if content := reply.probabilities:
        for result, row in zip(results, np.frombuffer(content, "<f4").reshape(len(results), -1), strict=True):
            result.probabilities = row.copy()
    return results
