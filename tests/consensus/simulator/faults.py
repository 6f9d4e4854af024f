"""Faults to plant in the protocol, each of which the simulator must catch. Most take one defence out."""

from typing import NamedTuple

from edgenode import membership
from edgenode.consensus import agreement, certificates, chain, committee, requests, standings
from edgenode.consensus.certificates import Verifier
from edgenode.consensus.chain import Chain
from edgenode.consensus.effects import EffectBuffer
from edgenode.consensus.liveness import Pacemaker, VoterPresence
from edgenode.consensus.replica import Replica
from edgenode.consensus.signer import Signer
from edgenode.consensus.vote_queue import VoteQueue
from tests.consensus.simulator import liars, request, request_liars
from tests.consensus.simulator.world import BEHAVIOURS, LYING_JOINER


class PlantedFault(NamedTuple):
    plant: object
    complaint: str
    # The liars that are likeliest to show it.
    behaviours: list


FAULTS = {}


def fault(complaint, *behaviours):
    def register(plant):
        FAULTS[plant.__name__] = PlantedFault(plant, complaint, list(behaviours) or BEHAVIOURS)

    return register


@fault("decided another block", liars.Equivocator, liars.Twin)
def quorum_one_too_small(patch):
    sound = committee.quorum_size
    patch.setattr(committee, "quorum_size", lambda voters: max(1, sound(voters) - 1))


def repeat_only(patch, is_heeded):
    sound = agreement.to_repeat

    def to_repeat(changes, liars):
        return sound([each if is_heeded(each) else each._replace(digest=b"") for each in changes], liars)

    patch.setattr(agreement, "to_repeat", to_repeat)


@fault("decided another block", liars.BlockReplacer, liars.Equivocator)
def prepared_block_not_repeated(patch):
    repeat_only(patch, lambda change: change.prepared_view == committee.ONLY_ACCEPTED)


@fault("decided another block", liars.BlockReplacer, liars.Liar)
def unanimous_block_not_repeated(patch):
    repeat_only(patch, lambda change: change.prepared_view != committee.ONLY_ACCEPTED)


@fault("signed (twice|something its disk does not know)")
def sent_before_stored(patch):
    patch.setattr(EffectBuffer, "send_after_store", EffectBuffer.send)


@fault(r"was decided on \d+ votes", liars.EarlySealer)
def too_few_votes(patch):
    patch.setattr(Chain, "has_quorum", lambda chain, votes: votes >= max(1, chain.committee.quorum - 1))


@fault("after the end of epoch 0 was accepted", request_liars.OldKeyHolder)
def epoch_ends_ignored(patch):
    patch.setattr(Verifier, "_check_within_epoch", lambda *_: None)


@fault("the client took a forged answer", request_liars.OldKeyHolder)
def old_keys_trusted_by_clients(patch):
    patch.setattr(Verifier, "is_vouched", lambda *_: True)


@fault("decided another block", request_liars.OldKeyHolder)
def newcomer_follows_old_keys(patch):
    patch.setattr(Replica, "is_outsider", False)


@fault("never asked that|another request's|not decided at height", request_liars.Copier)
def key_covers_only_the_id(patch):
    sound = requests.key_of
    for module in (requests, request):
        patch.setattr(module, "key_of", lambda subject: sound(subject[64:].split(b" ", 2)[-1]))
    patch.setattr(
        requests.RequestGroup, "read", requests.RequestGroup.read.__wrapped__.__get__(requests.RequestGroup)
    )


@fault("never asked that", request_liars.Copier)
def requester_taken_on_trust(patch):
    patch.setattr(VoteQueue, "_check_authorized", lambda *_: None)


@fault("progress: unanswered", liars.Censor)
def no_censorship_clock(patch):
    patch.setattr(Pacemaker, "is_censoring", lambda *_: False)


@fault("progress: unanswered", liars.Usurper)
def censorship_clock_restarts_with_each_view(patch):
    sound = Pacemaker.enter

    def enter(pacemaker, now, height, view):
        pacemaker._first_leader = "" if view else pacemaker._first_leader
        sound(pacemaker, now, height, view)

    patch.setattr(Pacemaker, "enter", enter)


@fault("progress: unanswered", request_liars.Flooder)
def images_scored_in_order_of_arrival(patch):
    sound = VoteQueue.take

    def take(queue, now, count):
        for job in [job for job in queue._jobs.values() if job.taken < len(job.images)][:1]:
            queue._turns.choose = lambda _, group=job.group: group.origin
            queue._origins[job.group.origin].turns.choose = lambda _, group=job.group: group.member
        return sound(queue, now, count)

    patch.setattr(VoteQueue, "take", take)
    patch.setattr(VoteQueue, "_is_wanted", lambda *_: True)


@fault("secrecy", liars.Liar)
def votes_shown_to_everyone(patch):
    sound = EffectBuffer.send

    def send(buffer, peers, message):
        for each in (peers, ["node-0"]) if message.HasField("vote") else [peers]:
            sound(buffer, each, message)

    patch.setattr(EffectBuffer, "send", send)


@fault(r"storage: \d+ decisions took", request_liars.Padder)
def padding_allowed(patch):
    patch.setattr(chain, "read_unpadded", lambda kind, content: kind.FromString(content))


@fault("moved the standing of", request_liars.Baiter)
def standing_shared(patch):
    patch.setattr(standings, "_name", lambda rule, requester: f"{rule} client-1")


@fault("was decided without", request_liars.VotePicker)
def leader_may_reseal(patch):
    sound = Signer._check_once

    def check_once(signer, voter, signature, content):
        if not content.startswith(b"edgenode/v2/seal"):
            sound(signer, voter, signature, content)

    patch.setattr(Signer, "_check_once", check_once)


@fault("is uncontested on", liars.Liar)
def contested_only_without_an_honest_backer(patch):
    sound = certificates.Decision

    def decision(*subject, **fields):
        size = len(fields["counted"]) + len(fields["abstentions"]) + len(fields["omissions"])
        return sound(
            *subject, **fields | {"contested": len(fields["backers"]) <= committee.liars_tolerated(size)}
        )

    patch.setattr(certificates, "Decision", decision)


@fault("a list that nobody allowed", liars.Liar)
def joiner_may_sign_any_list(patch):
    sound = membership._promoted_by

    def promoted_by(content, body, previous):
        is_taken_off = LYING_JOINER in set(previous.joining) - set(body.joining)
        return previous.by_name[LYING_JOINER] if is_taken_off else sound(content, body, previous)

    patch.setattr(membership, "_promoted_by", promoted_by)


@fault("progress:", liars.Silent)
def removed_voter_leaves_at_once(patch):
    patch.setattr(VoterPresence, "has_epoch_spread", True)
