from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class ConsensusMessage(_message.Message):
    __slots__ = ("requests", "vote", "reminder", "unknown", "sealed", "proposal", "statement", "view_change", "relay", "change", "heartbeat", "fetch", "blocks", "chunk", "recall", "recalled", "backfill", "backfilled")
    REQUESTS_FIELD_NUMBER: _ClassVar[int]
    VOTE_FIELD_NUMBER: _ClassVar[int]
    REMINDER_FIELD_NUMBER: _ClassVar[int]
    UNKNOWN_FIELD_NUMBER: _ClassVar[int]
    SEALED_FIELD_NUMBER: _ClassVar[int]
    PROPOSAL_FIELD_NUMBER: _ClassVar[int]
    STATEMENT_FIELD_NUMBER: _ClassVar[int]
    VIEW_CHANGE_FIELD_NUMBER: _ClassVar[int]
    RELAY_FIELD_NUMBER: _ClassVar[int]
    CHANGE_FIELD_NUMBER: _ClassVar[int]
    HEARTBEAT_FIELD_NUMBER: _ClassVar[int]
    FETCH_FIELD_NUMBER: _ClassVar[int]
    BLOCKS_FIELD_NUMBER: _ClassVar[int]
    CHUNK_FIELD_NUMBER: _ClassVar[int]
    RECALL_FIELD_NUMBER: _ClassVar[int]
    RECALLED_FIELD_NUMBER: _ClassVar[int]
    BACKFILL_FIELD_NUMBER: _ClassVar[int]
    BACKFILLED_FIELD_NUMBER: _ClassVar[int]
    requests: VoteRequests
    vote: VoteReply
    reminder: Reminder
    unknown: Reminder
    sealed: SealedVotes
    proposal: Proposal
    statement: Statement
    view_change: ViewChange
    relay: Relay
    change: bytes
    heartbeat: Heartbeat
    fetch: BlockQuery
    blocks: CertifiedBlocks
    chunk: SnapshotChunk
    recall: DecisionQuery
    recalled: RecalledDecision
    backfill: BackfillQuery
    backfilled: BackfillBlocks
    def __init__(self, requests: _Optional[_Union[VoteRequests, _Mapping]] = ..., vote: _Optional[_Union[VoteReply, _Mapping]] = ..., reminder: _Optional[_Union[Reminder, _Mapping]] = ..., unknown: _Optional[_Union[Reminder, _Mapping]] = ..., sealed: _Optional[_Union[SealedVotes, _Mapping]] = ..., proposal: _Optional[_Union[Proposal, _Mapping]] = ..., statement: _Optional[_Union[Statement, _Mapping]] = ..., view_change: _Optional[_Union[ViewChange, _Mapping]] = ..., relay: _Optional[_Union[Relay, _Mapping]] = ..., change: _Optional[bytes] = ..., heartbeat: _Optional[_Union[Heartbeat, _Mapping]] = ..., fetch: _Optional[_Union[BlockQuery, _Mapping]] = ..., blocks: _Optional[_Union[CertifiedBlocks, _Mapping]] = ..., chunk: _Optional[_Union[SnapshotChunk, _Mapping]] = ..., recall: _Optional[_Union[DecisionQuery, _Mapping]] = ..., recalled: _Optional[_Union[RecalledDecision, _Mapping]] = ..., backfill: _Optional[_Union[BackfillQuery, _Mapping]] = ..., backfilled: _Optional[_Union[BackfillBlocks, _Mapping]] = ...) -> None: ...

class Group(_message.Message):
    __slots__ = ("origin", "asked_at", "subjects")
    ORIGIN_FIELD_NUMBER: _ClassVar[int]
    ASKED_AT_FIELD_NUMBER: _ClassVar[int]
    SUBJECTS_FIELD_NUMBER: _ClassVar[int]
    origin: str
    asked_at: int
    subjects: _containers.RepeatedScalarFieldContainer[bytes]
    def __init__(self, origin: _Optional[str] = ..., asked_at: _Optional[int] = ..., subjects: _Optional[_Iterable[bytes]] = ...) -> None: ...

class VoteRequests(_message.Message):
    __slots__ = ("group", "images", "authorized_keys", "authorization")
    GROUP_FIELD_NUMBER: _ClassVar[int]
    IMAGES_FIELD_NUMBER: _ClassVar[int]
    AUTHORIZED_KEYS_FIELD_NUMBER: _ClassVar[int]
    AUTHORIZATION_FIELD_NUMBER: _ClassVar[int]
    group: bytes
    images: _containers.RepeatedScalarFieldContainer[bytes]
    authorized_keys: bytes
    authorization: bytes
    def __init__(self, group: _Optional[bytes] = ..., images: _Optional[_Iterable[bytes]] = ..., authorized_keys: _Optional[bytes] = ..., authorization: _Optional[bytes] = ...) -> None: ...

class GroupVote(_message.Message):
    __slots__ = ("voter", "model_digest", "predictions", "signature")
    VOTER_FIELD_NUMBER: _ClassVar[int]
    MODEL_DIGEST_FIELD_NUMBER: _ClassVar[int]
    PREDICTIONS_FIELD_NUMBER: _ClassVar[int]
    SIGNATURE_FIELD_NUMBER: _ClassVar[int]
    voter: int
    model_digest: bytes
    predictions: _containers.RepeatedScalarFieldContainer[bytes]
    signature: bytes
    def __init__(self, voter: _Optional[int] = ..., model_digest: _Optional[bytes] = ..., predictions: _Optional[_Iterable[bytes]] = ..., signature: _Optional[bytes] = ...) -> None: ...

class VoteReply(_message.Message):
    __slots__ = ("epoch", "group_digest", "vote")
    EPOCH_FIELD_NUMBER: _ClassVar[int]
    GROUP_DIGEST_FIELD_NUMBER: _ClassVar[int]
    VOTE_FIELD_NUMBER: _ClassVar[int]
    epoch: int
    group_digest: bytes
    vote: GroupVote
    def __init__(self, epoch: _Optional[int] = ..., group_digest: _Optional[bytes] = ..., vote: _Optional[_Union[GroupVote, _Mapping]] = ...) -> None: ...

class Reminder(_message.Message):
    __slots__ = ("group_digest", "copies")
    GROUP_DIGEST_FIELD_NUMBER: _ClassVar[int]
    COPIES_FIELD_NUMBER: _ClassVar[int]
    group_digest: bytes
    copies: int
    def __init__(self, group_digest: _Optional[bytes] = ..., copies: _Optional[int] = ...) -> None: ...

class Tally(_message.Message):
    __slots__ = ("epoch", "height", "group", "votes")
    EPOCH_FIELD_NUMBER: _ClassVar[int]
    HEIGHT_FIELD_NUMBER: _ClassVar[int]
    GROUP_FIELD_NUMBER: _ClassVar[int]
    VOTES_FIELD_NUMBER: _ClassVar[int]
    epoch: int
    height: int
    group: bytes
    votes: _containers.RepeatedCompositeFieldContainer[GroupVote]
    def __init__(self, epoch: _Optional[int] = ..., height: _Optional[int] = ..., group: _Optional[bytes] = ..., votes: _Optional[_Iterable[_Union[GroupVote, _Mapping]]] = ...) -> None: ...

class SealedVotes(_message.Message):
    __slots__ = ("tally", "signature")
    TALLY_FIELD_NUMBER: _ClassVar[int]
    SIGNATURE_FIELD_NUMBER: _ClassVar[int]
    tally: bytes
    signature: bytes
    def __init__(self, tally: _Optional[bytes] = ..., signature: _Optional[bytes] = ...) -> None: ...

class BlockBody(_message.Message):
    __slots__ = ("change", "sealed")
    CHANGE_FIELD_NUMBER: _ClassVar[int]
    SEALED_FIELD_NUMBER: _ClassVar[int]
    change: bytes
    sealed: _containers.RepeatedCompositeFieldContainer[SealedVotes]
    def __init__(self, change: _Optional[bytes] = ..., sealed: _Optional[_Iterable[_Union[SealedVotes, _Mapping]]] = ...) -> None: ...

class Version1Body(_message.Message):
    __slots__ = ("subjects", "batches", "change")
    class Batch(_message.Message):
        __slots__ = ("voter", "subjects", "predictions")
        VOTER_FIELD_NUMBER: _ClassVar[int]
        SUBJECTS_FIELD_NUMBER: _ClassVar[int]
        PREDICTIONS_FIELD_NUMBER: _ClassVar[int]
        voter: int
        subjects: _containers.RepeatedScalarFieldContainer[bytes]
        predictions: _containers.RepeatedScalarFieldContainer[bytes]
        def __init__(self, voter: _Optional[int] = ..., subjects: _Optional[_Iterable[bytes]] = ..., predictions: _Optional[_Iterable[bytes]] = ...) -> None: ...
    class SignedBatch(_message.Message):
        __slots__ = ("batch",)
        BATCH_FIELD_NUMBER: _ClassVar[int]
        batch: Version1Body.Batch
        def __init__(self, batch: _Optional[_Union[Version1Body.Batch, _Mapping]] = ...) -> None: ...
    SUBJECTS_FIELD_NUMBER: _ClassVar[int]
    BATCHES_FIELD_NUMBER: _ClassVar[int]
    CHANGE_FIELD_NUMBER: _ClassVar[int]
    subjects: _containers.RepeatedScalarFieldContainer[bytes]
    batches: _containers.RepeatedCompositeFieldContainer[Version1Body.SignedBatch]
    change: bytes
    def __init__(self, subjects: _Optional[_Iterable[bytes]] = ..., batches: _Optional[_Iterable[_Union[Version1Body.SignedBatch, _Mapping]]] = ..., change: _Optional[bytes] = ...) -> None: ...

class Block(_message.Message):
    __slots__ = ("header", "body")
    HEADER_FIELD_NUMBER: _ClassVar[int]
    BODY_FIELD_NUMBER: _ClassVar[int]
    header: bytes
    body: bytes
    def __init__(self, header: _Optional[bytes] = ..., body: _Optional[bytes] = ...) -> None: ...

class Statement(_message.Message):
    __slots__ = ("voter", "phase", "height", "view", "digest", "prepared_view", "signature")
    VOTER_FIELD_NUMBER: _ClassVar[int]
    PHASE_FIELD_NUMBER: _ClassVar[int]
    HEIGHT_FIELD_NUMBER: _ClassVar[int]
    VIEW_FIELD_NUMBER: _ClassVar[int]
    DIGEST_FIELD_NUMBER: _ClassVar[int]
    PREPARED_VIEW_FIELD_NUMBER: _ClassVar[int]
    SIGNATURE_FIELD_NUMBER: _ClassVar[int]
    voter: int
    phase: int
    height: int
    view: int
    digest: bytes
    prepared_view: int
    signature: bytes
    def __init__(self, voter: _Optional[int] = ..., phase: _Optional[int] = ..., height: _Optional[int] = ..., view: _Optional[int] = ..., digest: _Optional[bytes] = ..., prepared_view: _Optional[int] = ..., signature: _Optional[bytes] = ...) -> None: ...

class Quorum(_message.Message):
    __slots__ = ("view", "voters", "signatures", "unanimous")
    VIEW_FIELD_NUMBER: _ClassVar[int]
    VOTERS_FIELD_NUMBER: _ClassVar[int]
    SIGNATURES_FIELD_NUMBER: _ClassVar[int]
    UNANIMOUS_FIELD_NUMBER: _ClassVar[int]
    view: int
    voters: _containers.RepeatedScalarFieldContainer[int]
    signatures: _containers.RepeatedScalarFieldContainer[bytes]
    unanimous: bool
    def __init__(self, view: _Optional[int] = ..., voters: _Optional[_Iterable[int]] = ..., signatures: _Optional[_Iterable[bytes]] = ..., unanimous: bool = ...) -> None: ...

class Relay(_message.Message):
    __slots__ = ("phase", "height", "digest", "quorum")
    PHASE_FIELD_NUMBER: _ClassVar[int]
    HEIGHT_FIELD_NUMBER: _ClassVar[int]
    DIGEST_FIELD_NUMBER: _ClassVar[int]
    QUORUM_FIELD_NUMBER: _ClassVar[int]
    phase: int
    height: int
    digest: bytes
    quorum: Quorum
    def __init__(self, phase: _Optional[int] = ..., height: _Optional[int] = ..., digest: _Optional[bytes] = ..., quorum: _Optional[_Union[Quorum, _Mapping]] = ...) -> None: ...

class Proposal(_message.Message):
    __slots__ = ("height", "view", "block", "view_changes", "prepared")
    HEIGHT_FIELD_NUMBER: _ClassVar[int]
    VIEW_FIELD_NUMBER: _ClassVar[int]
    BLOCK_FIELD_NUMBER: _ClassVar[int]
    VIEW_CHANGES_FIELD_NUMBER: _ClassVar[int]
    PREPARED_FIELD_NUMBER: _ClassVar[int]
    height: int
    view: int
    block: Block
    view_changes: _containers.RepeatedCompositeFieldContainer[Statement]
    prepared: Quorum
    def __init__(self, height: _Optional[int] = ..., view: _Optional[int] = ..., block: _Optional[_Union[Block, _Mapping]] = ..., view_changes: _Optional[_Iterable[_Union[Statement, _Mapping]]] = ..., prepared: _Optional[_Union[Quorum, _Mapping]] = ...) -> None: ...

class ViewChange(_message.Message):
    __slots__ = ("statement", "prepared", "block")
    STATEMENT_FIELD_NUMBER: _ClassVar[int]
    PREPARED_FIELD_NUMBER: _ClassVar[int]
    BLOCK_FIELD_NUMBER: _ClassVar[int]
    statement: Statement
    prepared: Quorum
    block: Block
    def __init__(self, statement: _Optional[_Union[Statement, _Mapping]] = ..., prepared: _Optional[_Union[Quorum, _Mapping]] = ..., block: _Optional[_Union[Block, _Mapping]] = ...) -> None: ...

class Heartbeat(_message.Message):
    __slots__ = ("epoch", "height", "voting", "last_heard", "wants_reply")
    EPOCH_FIELD_NUMBER: _ClassVar[int]
    HEIGHT_FIELD_NUMBER: _ClassVar[int]
    VOTING_FIELD_NUMBER: _ClassVar[int]
    LAST_HEARD_FIELD_NUMBER: _ClassVar[int]
    WANTS_REPLY_FIELD_NUMBER: _ClassVar[int]
    epoch: int
    height: int
    voting: bool
    last_heard: Statement
    wants_reply: bool
    def __init__(self, epoch: _Optional[int] = ..., height: _Optional[int] = ..., voting: bool = ..., last_heard: _Optional[_Union[Statement, _Mapping]] = ..., wants_reply: bool = ...) -> None: ...

class BlockQuery(_message.Message):
    __slots__ = ("epoch", "height", "snapshot")
    EPOCH_FIELD_NUMBER: _ClassVar[int]
    HEIGHT_FIELD_NUMBER: _ClassVar[int]
    SNAPSHOT_FIELD_NUMBER: _ClassVar[int]
    epoch: int
    height: int
    snapshot: bool
    def __init__(self, epoch: _Optional[int] = ..., height: _Optional[int] = ..., snapshot: bool = ...) -> None: ...

class CertifiedBlock(_message.Message):
    __slots__ = ("block", "commits")
    BLOCK_FIELD_NUMBER: _ClassVar[int]
    COMMITS_FIELD_NUMBER: _ClassVar[int]
    block: Block
    commits: Quorum
    def __init__(self, block: _Optional[_Union[Block, _Mapping]] = ..., commits: _Optional[_Union[Quorum, _Mapping]] = ...) -> None: ...

class CertifiedBlocks(_message.Message):
    __slots__ = ("blocks", "height")
    BLOCKS_FIELD_NUMBER: _ClassVar[int]
    HEIGHT_FIELD_NUMBER: _ClassVar[int]
    blocks: _containers.RepeatedCompositeFieldContainer[CertifiedBlock]
    height: int
    def __init__(self, blocks: _Optional[_Iterable[_Union[CertifiedBlock, _Mapping]]] = ..., height: _Optional[int] = ...) -> None: ...

class CertifiedHeader(_message.Message):
    __slots__ = ("header", "commits")
    HEADER_FIELD_NUMBER: _ClassVar[int]
    COMMITS_FIELD_NUMBER: _ClassVar[int]
    header: bytes
    commits: Quorum
    def __init__(self, header: _Optional[bytes] = ..., commits: _Optional[_Union[Quorum, _Mapping]] = ...) -> None: ...

class EpochProof(_message.Message):
    __slots__ = ("certified", "change")
    CERTIFIED_FIELD_NUMBER: _ClassVar[int]
    CHANGE_FIELD_NUMBER: _ClassVar[int]
    certified: CertifiedHeader
    change: bytes
    def __init__(self, certified: _Optional[_Union[CertifiedHeader, _Mapping]] = ..., change: _Optional[bytes] = ...) -> None: ...

class RuleStanding(_message.Message):
    __slots__ = ("name", "pointer", "scores")
    NAME_FIELD_NUMBER: _ClassVar[int]
    POINTER_FIELD_NUMBER: _ClassVar[int]
    SCORES_FIELD_NUMBER: _ClassVar[int]
    name: str
    pointer: int
    scores: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, name: _Optional[str] = ..., pointer: _Optional[int] = ..., scores: _Optional[_Iterable[int]] = ...) -> None: ...

class Checkpoint(_message.Message):
    __slots__ = ("certified", "standings", "decided", "window_tail")
    CERTIFIED_FIELD_NUMBER: _ClassVar[int]
    STANDINGS_FIELD_NUMBER: _ClassVar[int]
    DECIDED_FIELD_NUMBER: _ClassVar[int]
    WINDOW_TAIL_FIELD_NUMBER: _ClassVar[int]
    certified: CertifiedHeader
    standings: _containers.RepeatedCompositeFieldContainer[RuleStanding]
    decided: int
    window_tail: bytes
    def __init__(self, certified: _Optional[_Union[CertifiedHeader, _Mapping]] = ..., standings: _Optional[_Iterable[_Union[RuleStanding, _Mapping]]] = ..., decided: _Optional[int] = ..., window_tail: _Optional[bytes] = ...) -> None: ...

class StateSnapshot(_message.Message):
    __slots__ = ("proofs", "checkpoint", "window")
    PROOFS_FIELD_NUMBER: _ClassVar[int]
    CHECKPOINT_FIELD_NUMBER: _ClassVar[int]
    WINDOW_FIELD_NUMBER: _ClassVar[int]
    proofs: _containers.RepeatedScalarFieldContainer[bytes]
    checkpoint: Checkpoint
    window: bytes
    def __init__(self, proofs: _Optional[_Iterable[bytes]] = ..., checkpoint: _Optional[_Union[Checkpoint, _Mapping]] = ..., window: _Optional[bytes] = ...) -> None: ...

class SnapshotChunk(_message.Message):
    __slots__ = ("height", "index", "count", "content")
    HEIGHT_FIELD_NUMBER: _ClassVar[int]
    INDEX_FIELD_NUMBER: _ClassVar[int]
    COUNT_FIELD_NUMBER: _ClassVar[int]
    CONTENT_FIELD_NUMBER: _ClassVar[int]
    height: int
    index: int
    count: int
    content: bytes
    def __init__(self, height: _Optional[int] = ..., index: _Optional[int] = ..., count: _Optional[int] = ..., content: _Optional[bytes] = ...) -> None: ...

class DecisionQuery(_message.Message):
    __slots__ = ("height", "key")
    HEIGHT_FIELD_NUMBER: _ClassVar[int]
    KEY_FIELD_NUMBER: _ClassVar[int]
    height: int
    key: bytes
    def __init__(self, height: _Optional[int] = ..., key: _Optional[bytes] = ...) -> None: ...

class RecalledDecision(_message.Message):
    __slots__ = ("key", "certificate")
    KEY_FIELD_NUMBER: _ClassVar[int]
    CERTIFICATE_FIELD_NUMBER: _ClassVar[int]
    key: bytes
    certificate: bytes
    def __init__(self, key: _Optional[bytes] = ..., certificate: _Optional[bytes] = ...) -> None: ...

class BackfillQuery(_message.Message):
    __slots__ = ("height",)
    HEIGHT_FIELD_NUMBER: _ClassVar[int]
    height: int
    def __init__(self, height: _Optional[int] = ...) -> None: ...

class BackfillBlocks(_message.Message):
    __slots__ = ("blocks",)
    BLOCKS_FIELD_NUMBER: _ClassVar[int]
    blocks: _containers.RepeatedCompositeFieldContainer[StoredBlock]
    def __init__(self, blocks: _Optional[_Iterable[_Union[StoredBlock, _Mapping]]] = ...) -> None: ...

class DecisionCertificate(_message.Message):
    __slots__ = ("certified", "decision", "index", "path")
    CERTIFIED_FIELD_NUMBER: _ClassVar[int]
    DECISION_FIELD_NUMBER: _ClassVar[int]
    INDEX_FIELD_NUMBER: _ClassVar[int]
    PATH_FIELD_NUMBER: _ClassVar[int]
    certified: bytes
    decision: bytes
    index: int
    path: bytes
    def __init__(self, certified: _Optional[bytes] = ..., decision: _Optional[bytes] = ..., index: _Optional[int] = ..., path: _Optional[bytes] = ...) -> None: ...

class StoredBlock(_message.Message):
    __slots__ = ("certified", "decisions")
    CERTIFIED_FIELD_NUMBER: _ClassVar[int]
    DECISIONS_FIELD_NUMBER: _ClassVar[int]
    certified: CertifiedBlock
    decisions: _containers.RepeatedScalarFieldContainer[bytes]
    def __init__(self, certified: _Optional[_Union[CertifiedBlock, _Mapping]] = ..., decisions: _Optional[_Iterable[bytes]] = ...) -> None: ...
