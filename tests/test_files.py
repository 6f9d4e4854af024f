"""The one way to lock a file or a folder."""

import threading

import pytest

from edgenode.errors import ClusterError
from edgenode.files import locked


@pytest.mark.parametrize("name", ["", "new.lock"])
def test_a_second_holder_is_refused_or_waits(tmp_path, name):
    path, entered = tmp_path / name, threading.Event()

    def wait():
        with locked(path):
            entered.set()

    with locked(path):
        with pytest.raises(ClusterError, match="in use"), locked(path, ClusterError("in use")):
            pass
        threading.Thread(target=wait).start()
        assert not entered.wait(0.05)
    assert entered.wait(10)
