"""The bounds of watching. docs/watch.md explains them to users."""

from edgenode.limits import MIB

NAME_MAX_CHARACTERS = 64
LABELS_MAX = 16
WINDOW_MAX_FRAMES = 1000
EVERY_MIN_S = 0.01
PERIOD_MAX_S = 86_400.0

TILE_ROWS_MAX = 4
TILES_MAX = 128

FOLDER_MAX_FILES = 100_000
FOLDER_BACKLOG_MAX_PHOTOS = 1000
# Of one core. A large folder is looked at less often.
FOLDER_SCAN_MAX_SHARE = 0.1

PICTURE_MAX_SIDE_PIXELS = 1920
PICTURE_MAX_BYTES = 512_000
# Some brokers hang up on a large message. After this many tries on a working connection, the alert goes bare.
PICTURE_MAX_ATTEMPTS = 2

OUTBOX_MAX_ALERTS = 1000
OUTBOX_MAX_BYTES = 128 * MIB
# Held in memory while the disk refuses them.
OUTBOX_MAX_UNSAVED = 32
# Kept after delivery, for the dashboard.
OUTBOX_MAX_FINISHED = 20

RETRY_MIN_S, RETRY_MAX_S = 0.5, 10.0
DELIVERY_TIMEOUT_S = 30.0
# At the end of a video file, for what is still in the outbox.
FLUSH_TIMEOUT_S = 15.0
