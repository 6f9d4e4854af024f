"""What a caller may ask for. The SDK checks it, and the node checks it again."""

from functools import lru_cache
from typing import TypedDict

from google.protobuf.unknown_fields import UnknownFieldSet

from edgenode import limits
from edgenode.errors import UsageError
from edgenode.inference import DEFAULT_MODE, DEFAULT_TIMEOUT_S, DEFAULT_TOP
from edgenode.inference.modes import MODES
from edgenode.inference.request import Options, check_timeout
from edgenode.tasks import TASKS
from edgenode.wire import node_pb2 as wire


class Keywords(TypedDict, total=False):
    """The keyword arguments of `classify` and `classify_many`, named as the command line's flags are."""

    mode: str
    node: str | None
    timeout: float | None
    top: int
    parallel: int | None
    threshold: float | None
    rule: str | None
    tta: bool
    probabilities: bool


def rules_by_mode() -> dict[str, list[str]]:
    """For each mode that has rules, their names."""
    names = {
        name: [rule for task in TASKS.values() for rule in mode.rules(task)] for name, mode in MODES.items()
    }
    return {name: list(dict.fromkeys(rules)) for name, rules in names.items() if rules}


# Equal arguments give the same object, which is how requests that can share a query are recognized.
@lru_cache(maxsize=256, typed=True)
def resolve(
    *,
    mode: str = DEFAULT_MODE,
    node: str | None = None,
    timeout: float | None = None,
    top: int = DEFAULT_TOP,
    parallel: int | None = None,
    threshold: float | None = None,
    rule: str | None = None,
    tta: bool = False,
    probabilities: bool = False,
) -> Options:
    rules = rules_by_mode()
    if mode not in MODES:
        raise UsageError(f"There is no mode {mode!r:.80}: choose from {', '.join(MODES)}.")
    if rule and mode not in rules:
        raise UsageError(f"The {mode} mode takes no rule: choose the mode from {', '.join(rules)}.")
    if rule and rule not in rules[mode]:
        raise UsageError(f"The {mode} mode has no rule {rule!r:.80}: choose from {', '.join(rules[mode])}.")
    for keyword, value in {"parallel": parallel, "threshold": threshold, "tta": tta or None}.items():
        if value is not None and keyword not in MODES[mode].keywords:
            takers = ", ".join(name for name, each in MODES.items() if keyword in each.keywords)
            raise UsageError(f"The {mode} mode takes no {keyword}: leave it out, or choose from {takers}.")
    if not isinstance(top, int) or not 1 <= top <= limits.CLASSES_MAX:
        raise UsageError(f"top is a whole number from 1 to {limits.CLASSES_MAX:,}, not {top!r}.")
    if parallel is not None and (not isinstance(parallel, int) or not 1 <= parallel <= limits.NODES_MAX):
        raise UsageError(f"parallel is a whole number from 1 to {limits.NODES_MAX}, not {parallel!r}.")
    if threshold is not None and not 0 <= threshold <= 1:
        raise UsageError(f"threshold is a probability from 0 to 1, not {threshold!r}.")
    check_timeout(timeout := DEFAULT_TIMEOUT_S if timeout is None else timeout)
    message = wire.Options(
        mode=mode,
        rule=rule,
        top=top,
        parallel=parallel,
        threshold=threshold,
        tta=tta,
        probabilities=probabilities,
    )
    return Options(MODES[mode], node, timeout, message)


@lru_cache(maxsize=256)
def read_options(serialized: bytes) -> Options:
    """A query's options. One from a later release would change the answer, so it is refused."""
    sent = wire.Options.FromString(serialized)
    if len(unknown := UnknownFieldSet(sent)):
        raise UsageError(f"This node does not know the option number {unknown[0].field_number}: upgrade it.")
    return resolve(**{"mode": "", **{field.name: value for field, value in sent.ListFields()}})
