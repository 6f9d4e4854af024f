"""From a request to its result, in each mode. The SDK and the node both use it. Start at `modes`."""


class LanTimeout(float):
    """A timeout that nobody chose. It holds on a LAN, and grows by the time that slow links need."""


DEFAULT_MODE = "cascade"
DEFAULT_TIMEOUT_S = LanTimeout(10.0)
DEFAULT_TOP = 3
