"""The bounds of training rounds."""

from edgenode.limits import KIB, MIB

PARCEL_BYTES = 512 * KIB
# One device's images in one round, and all that an edge or the coordinator holds for a round.
UPLOAD_MAX_BYTES = 512 * MIB
UPLOADS_MAX_BYTES = 2048 * MIB
# The median and the trimmed mean hold all of a round's updates.
HELD_UPDATES_MAX_BYTES = 4096 * MIB
ROUNDS_MAX = 10_000
ROUND_DEADLINE_MAX_S = 86_400.0
PROBLEM_MAX_CHARACTERS = 400

# Placement studies
TRACE_MAX_BYTES = 256 * MIB
TRACE_MAX_ROWS = 2_000_000
STUDY_MAX_PARTITIONS = 100_000
