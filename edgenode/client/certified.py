"""Consensus results. Every field comes from a certificate that has been checked against the request."""

import base64
import hashlib
import time
from collections.abc import Sequence

import numpy as np

from edgenode.client.request import Request
from edgenode.client.result import Result, Score
from edgenode.client.session import Session
from edgenode.consensus import DEFAULT_RULE, Decision
from edgenode.errors import CertificateError, EdgenodeError, UnavailableError, rebuild
from edgenode.options import CONSENSUS
from edgenode.wire import node_pb2 as wire


def read_certified(session: Session, reply: wire.Reply, requests: Sequence[Request]) -> list[Result]:
    certificates, failures, results = reply.certificates[:], dict(reply.failures), []
    if len(certificates) != len(requests):
        raise CertificateError("The node's reply lacks a certificate.")
    for place, (request, certificate) in enumerate(zip(requests, certificates, strict=True)):
        if place not in failures:
            results.append(_checked(session, request, certificate))
        elif type(error := rebuild(failures[place].kind, failures[place].message)) is UnavailableError:
            raise error
        else:
            results.append(request.failure(error))
    return results


def as_result(decision: Decision, certificate: bytes, top: int) -> Result:
    if decision.label is None:
        raise EdgenodeError(
            f"The cluster decided on no label, because {', '.join(decision.abstentions)} abstained."
        )
    return Result(
        file=None,
        mode=CONSENSUS,
        label=decision.label,
        confidence=decision.confidence,
        top=list(map(Score._make, decision.top[:top])),
        nodes=list(decision.counted),
        missing=[*decision.abstentions, *decision.omissions],
        stages=1,
        request_id=decision.request_id,
        height=decision.height,
        contested=decision.contested,
        rule=decision.rule,
        backers=list(decision.backers),
        certificate=base64.b64encode(certificate).decode(),
    )


def _checked(session: Session, request: Request, certificate: bytes) -> Result:
    decision, options = session.verifier.verify(certificate), request.options.message
    asked = (request.request_id, hashlib.sha256(request.image).digest(), request.original_digest)
    if (decision.request_id, decision.image_digest, decision.original_digest) != asked:
        raise CertificateError("The node answered with the certificate of another request.")
    if decision.rule != (options.rule or DEFAULT_RULE):
        raise CertificateError(
            f"This request id was decided under the rule {decision.rule}, not the one asked for."
        )
    try:
        result = as_result(decision, certificate, options.top)
    except EdgenodeError as error:
        return request.failure(error)
    result.file, result.latency_ms = request.file, (time.monotonic() - request.started) * 1000
    if options.probabilities:
        signed = dict(decision.top)
        result.probabilities = np.array(
            [signed.get(name, 0) for name in session.membership.classes], np.float32
        )
    return result
