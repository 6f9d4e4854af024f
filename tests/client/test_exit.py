"""A program that has used a client ends, whatever gRPC's threads are doing at that moment."""

import subprocess
import sys

import pytest

# The thread that sends a call's messages is made to take the call's lock late, and to keep it for a while.
PROGRAM = """
import atexit, sys, threading, time
is_ending, is_locked = False, threading.Event()

def report():
    is_locked.wait(5)
    print(is_locked.is_set(), [each.name for each in threading.enumerate()[1:]], flush=True)

def dawdle(frame, event, _):
    is_sender = frame.f_back and frame.f_back.f_code.co_name == "consume_request_iterator"
    if is_ending and is_sender and frame.f_code.co_name == "__enter__":
        if event == "return":
            is_locked.set()
        if event in ("call", "return"):
            time.sleep(0.2)

atexit.register(report)
threading.setprofile(dawdle)

import numpy as np
from edgenode import Client

client = Client(sys.argv[1])
client.classify(np.zeros((8, 8, 3), np.uint8), mode="local", timeout=60)
is_ending = True
"""


@pytest.mark.parametrize(
    "ending", ["client.close()", "del client", ""], ids=["closed", "dropped", "left open"]
)
def test_no_thread_of_grpc_is_stopped_with_a_lock_that_a_finalizer_needs(four_nodes, ending):
    command = [sys.executable, "-c", PROGRAM + ending, four_nodes]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stdout, done.stderr) == (0, "True []\n", "")
