"""Compares what a client saw with the histories that the nodes keep."""

import itertools
import json
from collections import Counter, defaultdict
from dataclasses import dataclass

from edgenode.client.verify import verify_results
from tests.hosts.deployment import WAIT_TIMEOUT_S
from tests.support import eventually

# A busy machine may leave the client itself waiting for a processor.
LATE_MAX_S = 2.0


@dataclass(frozen=True)
class Audit:
    """What went wrong in a run, as sentences, and how much was checked."""

    violations: list
    counts: dict


def settle_and_audit(client, names, cluster_file):
    """Stop the load, require every node to vote and to serve again, and check everything that was recorded."""
    client.ask("stop_load")
    client.await_health(names)
    for name in names:
        eventually(lambda name=name: client.ask("classify", node=name), WAIT_TIMEOUT_S)

    def head():
        heads = {node["head"] for node in client.nodes().values()}
        return heads.pop() if len(heads) == 1 else None

    # A request that timed out may still be decided, so the histories count only if the head stood still.
    def still_histories():
        if before := head():
            histories = {name: client.ask("history", node=name) for name in names}
            # A newcomer may still be fetching the oldest blocks.
            starts = {history[0]["height"] if history else 0 for history in histories.values()}
            return head() == before and len(starts) == 1 and histories
        return None

    histories = eventually(still_histories, WAIT_TIMEOUT_S)
    records = client.records()
    audit = compare(records, histories)
    results = [each["result"] for each in records if each.get("result") and each["id"]]
    verdicts = verify_results(json.dumps(results), cluster_file)
    audit.violations.extend(f"a certificate fails: {each.error}" for each in verdicts if each.error)
    return audit


def compare(records, histories):
    requests = [each for each in records if each["kind"] == "request"]
    answered = [each for each in requests if each["result"]]
    acknowledged = [each for each in answered if each["id"]]
    violations = [
        *(f"the SDK raised {each['error']}" for each in records if each["kind"] == "crash"),
        *(
            f"late by {each['late_s']:.1f} s: {each['error']}"
            for each in requests
            if each["late_s"] > LATE_MAX_S
        ),
        *(
            f"wrong: {each['result']['label']} for {each['expected']}"
            for each in answered
            if each["result"]["label"] != each["expected"]
        ),
        *_forks([each for each in records if each["kind"] == "head"], histories),
        *_lost_or_doubled(acknowledged, histories),
    ]
    counts = {
        "requests": len(requests),
        "failed with an error": len(requests) - len(answered),
        "answers checked": len(answered),
        "decisions checked": len({each["id"] for each in acknowledged}),
        "decisions in the history": max(map(len, histories.values())),
    }
    return Audit(violations, counts)


def _forks(heads, histories):
    at_height = defaultdict(set)
    for each in heads:
        at_height[each["height"]].add(each["head"])
    yield from (f"fork: two heads at height {height}" for height, seen in at_height.items() if len(seen) > 1)
    yield from {f"double signing by {proof['node']}" for each in heads for proof in each["evidence"]}
    for (one, first), (other, second) in itertools.combinations(histories.items(), 2):
        if first != second:
            yield f"fork: the histories of {one} ({len(first)}) and {other} ({len(second)}) differ"


def _lost_or_doubled(acknowledged, histories):
    for name, history in histories.items():
        times = Counter(entry["request_id"] for entry in history)
        yield from (f"doubled: {request} on {name}" for request, count in times.items() if count > 1)
        kept = {(entry["request_id"], entry["height"], entry["label"]) for entry in history}
        for each in acknowledged:
            if (each["id"], each["result"]["height"], each["result"]["label"]) not in kept:
                yield f"lost: {each['id']} at height {each['result']['height']} on {name}"
