"""Ending gRPC's threads before the interpreter does.

They are daemons, which Python stops wherever they are. One that is stopped with a call's lock hangs the process,
since the call's finalizer takes that lock too. Closing a channel does not wait for them.
"""

import atexit
import os
import sys
import threading
import time
import traceback
from typing import Protocol
from weakref import WeakSet

import grpc

# A program's own gRPC calls may keep threads that never end.
_WAIT_MAX_S = 2.0
_FOLDERS = tuple(os.path.dirname(file) + os.sep for file in (grpc.__file__, __file__))


class ChannelOwner(Protocol):
    """What keeps channels or calls open until it is closed, which may happen twice."""

    def close(self) -> None: ...


_owners: WeakSet[ChannelOwner] = WeakSet()


def close_at_exit(owner: ChannelOwner) -> None:
    _owners.add(owner)


@atexit.register
def _end_threads() -> None:
    for owner in list(_owners):
        owner.close()
    deadline, frames = time.monotonic() + _WAIT_MAX_S, sys._current_frames()
    calling = {
        ident
        for ident, top in frames.items()
        if any(frame.f_code.co_filename.startswith(_FOLDERS) for frame, _ in traceback.walk_stack(top))
    }
    for thread in threading.enumerate():
        if thread.ident in calling and thread.daemon and thread is not threading.current_thread():
            thread.join(max(0.0, deadline - time.monotonic()))
