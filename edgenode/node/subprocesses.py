"""Work that a node runs in child processes, so that torch or a camera's decoder can neither stall nor crash it."""

import asyncio
import contextlib
import json
import logging
import sys
import time
from asyncio.subprocess import PIPE

from edgenode.node.state import Node

_RESTART_MIN_S, _RESTART_MAX_S = 1.0, 60.0
_STEADY_S = 10.0
_STOP_TIMEOUT_S = 5.0

_log = logging.getLogger(__name__)


def start_subprocesses(node: Node) -> list[asyncio.Task[None]]:
    """Cancelling a task stops its child."""
    wanted = {"edgenode.learning": node.settings.learner, "edgenode.watch": node.settings.watch}
    return [
        asyncio.create_task(_keep_running(node, module)) for module, settings in wanted.items() if settings
    ]


async def _keep_running(node: Node, module: str) -> None:
    delay_s = _RESTART_MIN_S
    while True:
        started = time.monotonic()
        # The child watches its standard input, which ends when this process does, however it ends.
        child = await asyncio.create_subprocess_exec(
            sys.executable, "-m", module, str(node.folder.path), stdin=PIPE, stdout=PIPE
        )
        listening = asyncio.create_task(_listen(node, module, child))
        recovered = asyncio.get_running_loop().call_later(_STEADY_S, node.problems.pop, module, None)
        try:
            await child.wait()
        finally:
            recovered.cancel()
            listening.cancel()
            node.companion_problems.pop(module, None)
            await _stop(child)
        delay_s = (
            _RESTART_MIN_S
            if time.monotonic() - started > _RESTART_MAX_S
            else min(2 * delay_s, _RESTART_MAX_S)
        )
        node.problems[module] = (
            f"{module} ended with status {child.returncode}, and is restarted: see the node's log."
        )
        _log.error("%s", node.problems[module])
        await asyncio.sleep(delay_s)


async def _listen(node: Node, module: str, child: asyncio.subprocess.Process) -> None:
    """Each line that it prints lists what is wrong just now: see `tell_problems`."""
    assert child.stdout is not None
    while not child.stdout.at_eof():
        with contextlib.suppress(ValueError, TypeError):  # A library may print something else.
            node.companion_problems[module] = list(map(str, json.loads(await child.stdout.readline())))


async def _stop(child: asyncio.subprocess.Process) -> None:
    for stop in (child.terminate, child.kill):
        if child.returncode is None:
            with contextlib.suppress(ProcessLookupError, asyncio.TimeoutError):
                stop()
                await asyncio.wait_for(child.wait(), _STOP_TIMEOUT_S)
