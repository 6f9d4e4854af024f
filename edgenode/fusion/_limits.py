"""Bounds on calibration."""

from edgenode.limits import MIB

CALIBRATION_MAX_BYTES = 16 * MIB
AUGMENTATIONS_MAX = 32
# Nodes x images x classes held while fitting or evaluating: 1 GiB. A larger data set is sampled.
OUTPUTS_MAX_VALUES = 256 * MIB
