"""A ledger in memory, which keeps only so many blocks."""

from edgenode.consensus import window
from edgenode.consensus.effects import Decided, Installed, RoundState
from edgenode.wire import consensus_pb2 as wire


class Disk:
    def __init__(self, blocks_kept):
        self.blocks_kept = blocks_kept
        self.height, self.round, self.checkpoint = 0, None, b""
        self.blocks, self.proofs, self.window = {}, [], b""

    def write(self, record):
        if isinstance(record, RoundState):
            self.round = record
        elif isinstance(record, Decided):
            self.height, self.checkpoint = record.height, record.checkpoint
            self.blocks[record.height] = record.stored
            self.blocks.pop(record.height - self.blocks_kept, None)
            self.window += b"".join(window.entries(record.height, record.keys))
            self.proofs += [record.proof] if record.proof else []
        elif isinstance(record, Installed):
            self.height, self.checkpoint = record.height, record.snapshot.checkpoint.SerializeToString()
            self.window = record.snapshot.window
            self.proofs += record.snapshot.proofs

    def block(self, height):
        return self.blocks.get(height)

    def snapshot(self, epoch):
        checkpoint = wire.Checkpoint.FromString(self.checkpoint)
        return wire.StateSnapshot(proofs=self.proofs[epoch:], checkpoint=checkpoint, window=self.window)
