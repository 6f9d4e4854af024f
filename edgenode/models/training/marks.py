"""How often marked events are drawn. A few pictures among thousands would otherwise teach nothing."""

from collections.abc import Sequence

import numpy as np

from edgenode.images.dataset import Indices

# Of all that is drawn: each event's share, and the most that they have together.
_EVENT_SHARE, _ALL_SHARE_MAX = 0.025, 0.08


def marked_share(events: int) -> float:
    return min(events * _EVENT_SHARE, _ALL_SHARE_MAX)


def repeated(events: Sequence[Sequence[int]], others: int) -> Indices:
    """The indices of each event's pictures, at least once, and so often that it has its share beside the others."""
    each = round(others * marked_share(len(events)) / max(1, len(events)))
    parts = [np.resize(np.array(event, np.intp), max(each, len(event))) for event in events]
    return np.concatenate([np.empty(0, np.intp), *parts])
