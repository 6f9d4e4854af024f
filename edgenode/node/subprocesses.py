"""Work that a node runs in child processes, so that torch or a camera's decoder can neither stall nor crash it."""

import asyncio
import contextlib
import json
import sys
import time
from asyncio.subprocess import PIPE

from edgenode.cluster.folder import Folder
from edgenode.problems import Problems

_RESTART_MIN_S, _RESTART_MAX_S = 1.0, 60.0
_STEADY_S = 10.0
_STOP_TIMEOUT_S = 5.0


async def keep_running(module: str, folder: Folder, problems: Problems) -> None:
    """Runs `python -m MODULE FOLDER`, again whenever it ends. Cancelling this stops the child."""
    delay_s, subject, told = _RESTART_MIN_S, f"process {module}", list[str]()
    problems.include(lambda: told)
    while True:
        started = time.monotonic()
        # The child watches its standard input, which ends when this process does, however it ends.
        child = await asyncio.create_subprocess_exec(
            sys.executable, "-m", module, str(folder.path), stdin=PIPE, stdout=PIPE
        )
        listening = asyncio.create_task(_listen(child, told))
        recovered = asyncio.get_running_loop().call_later(_STEADY_S, problems.clear, subject)
        try:
            await child.wait()
        finally:
            recovered.cancel()
            listening.cancel()
            told.clear()
            await _stop(child)
        delay_s = (
            _RESTART_MIN_S
            if time.monotonic() - started > _RESTART_MAX_S
            else min(2 * delay_s, _RESTART_MAX_S)
        )
        problems.report(
            subject, f"{module} ended with status {child.returncode}, and is restarted: see the node's log."
        )
        await asyncio.sleep(delay_s)


async def _listen(child: asyncio.subprocess.Process, told: list[str]) -> None:
    """Each line that it prints lists what is wrong just now: see `tell_problems`."""
    assert child.stdout is not None
    while not child.stdout.at_eof():
        with contextlib.suppress(ValueError, TypeError):  # A library may print something else.
            told[:] = list(map(str, json.loads(await child.stdout.readline())))


async def _stop(child: asyncio.subprocess.Process) -> None:
    for stop in (child.terminate, child.kill):
        if child.returncode is None:
            with contextlib.suppress(ProcessLookupError, asyncio.TimeoutError):
                stop()
                await asyncio.wait_for(child.wait(), _STOP_TIMEOUT_S)
