"""Finding the parts of a network that int8 harms most, for the work that they do."""

from collections.abc import Callable

from edgenode.images.preprocess import Pixels
from edgenode.models.graphs import Runner
from edgenode.models.quantization.activations import Activity
from edgenode.models.quantization.judge import divergence, predict
from edgenode.models.quantization.network import Network
from edgenode.models.quantization.rewrite import Recipe, rewrite

_BLOCK_MIN_SHARE = 1 / 16


def rank_blocks(
    network: Network,
    activity: dict[str, Activity],
    layers: frozenset[str],
    images: Pixels,
    on_progress: Callable[[int, int], None],
) -> list[tuple[frozenset[str], float]]:
    """Blocks of `layers` and their shares of the work, the most sensitive first. Each is tried alone in int8."""
    blocks = _blocks(network, activity, layers)
    reference = predict(Runner(network.model), images)
    harm = {}
    for done, (block, share) in enumerate(blocks, 1):
        candidate = Runner(rewrite(network, activity, Recipe("one block", block)))
        harm[block] = divergence(reference, predict(candidate, images)) / share
        on_progress(done, len(blocks))
    return sorted(blocks, key=lambda entry: -harm[entry[0]])


def _blocks(
    network: Network, activity: dict[str, Activity], layers: frozenset[str]
) -> list[tuple[frozenset[str], float]]:
    """A block ends where one tensor carries everything, so that going from int8 to float there is cheap."""
    macs = {name: network.layers[name].weights.size * activity[name].positions for name in layers}
    total = sum(macs.values())
    last_read = {
        name: index for index, node in enumerate(network.nodes) for name in node.input if name in activity
    }
    blocks: list[list[str]] = [[]]
    live: set[str] = set()
    for index, node in enumerate(network.nodes):
        if node.output[0] in layers:
            if len(live) <= 1 and sum(macs[name] for name in blocks[-1]) >= _BLOCK_MIN_SHARE * total:
                blocks.append([])
            blocks[-1].append(node.output[0])
        live = {name for name in (*live, *node.output) if last_read.get(name, 0) > index}
    return [(frozenset(block), sum(macs[name] for name in block) / total) for block in blocks]
