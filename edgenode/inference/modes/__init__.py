"""The modes: the ways in which a cluster can answer. To add one, subclass `FusedMode` or `Mode` and list it here.

The SDK, the command line, the Open Inference Protocol and the metrics all offer what this table holds.
"""

from edgenode.inference.modes.base import Mode
from edgenode.inference.modes.consensus import ConsensusMode
from edgenode.inference.modes.fused import CascadeMode, EnsembleMode, ImspMode, LocalMode

MODES: dict[str, Mode] = {
    mode.name: mode for mode in (LocalMode(), EnsembleMode(), CascadeMode(), ImspMode(), ConsensusMode())
}
