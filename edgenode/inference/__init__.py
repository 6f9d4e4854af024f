"""From a request to its result, in each mode. The SDK and the node both use it. Start at `modes`."""

DEFAULT_MODE = "cascade"
DEFAULT_TIMEOUT_S = 10.0
DEFAULT_TOP = 3
