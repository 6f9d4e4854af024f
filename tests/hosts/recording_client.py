"""`python -m tests.hosts.recording_client FOLDER RECORD`: a client on another host, which records all that it sees.

It takes one JSON command a line, naming a method of `RecordingClient`, and answers each with one line.
"""

import dataclasses
import faulthandler
import itertools
import json
import sys
import threading
import time
import uuid

from edgenode import Client, EdgenodeError
from tests.support import COLOURS, flat

TIMEOUT_S = 3.0
_ATTEMPTS = 3
_HANG_S = 200
_STREAMS = (("consensus",), ("consensus",), ("cascade", "ensemble", "imsp", "local"))


class RecordingClient:
    """Puts load on a cluster, and writes each request, result and chain head to a file for the audit."""

    def __init__(self, client, record):
        self._client, self._record = client, record
        self._lock = threading.Lock()
        self._stopping = threading.Event()
        self._threads = []
        self._decided = 0

    def start_load(self, pause_s=0.1):
        self._stopping.clear()
        self._threads = [
            threading.Thread(target=self._keep_asking, args=(modes, pause_s), daemon=True)
            for modes in _STREAMS
        ]
        for thread in self._threads:
            thread.start()

    def stop_load(self):
        self._stopping.set()
        for thread in self._threads:
            thread.join()

    def decided(self):
        time.sleep(0.1)
        return self._decided

    def status(self):
        time.sleep(0.2)
        report = self._client.status()
        for node in report.nodes:
            if node.up:
                self._write_record(
                    "head", node=node.name, height=node.height, head=node.head, evidence=node.evidence
                )
        return report.to_json()

    def history(self, node):
        return [dataclasses.asdict(entry) for entry in self._client.history(node=node)]

    def classify(self, mode="consensus", colour=0, request_id=None, node=None, timeout=TIMEOUT_S):
        """The result as it is printed, or None."""
        image = flat([255 * (channel == colour) for channel in range(3)])
        request_id = request_id or (uuid.uuid4().hex if mode == "consensus" else None)
        started, result, error = time.monotonic(), None, None
        try:
            result = self._client.classify(
                image, mode=mode, request_id=request_id, node=node, timeout=timeout
            ).to_json()
        except EdgenodeError as refusal:
            error = f"{type(refusal).__name__}: {refusal}"
        except Exception as crash:
            self._write_record("crash", error=repr(crash))
            return None
        late_s = time.monotonic() - started - timeout
        self._write_record(
            "request", id=request_id, expected=COLOURS[colour], late_s=late_s, result=result, error=error
        )
        return result

    def time_request(self, path, mode, node):
        """One unrecorded request with the default timeout."""
        started = time.monotonic()
        (result,) = self._client.classify_many([path], mode=mode, node=node)
        seconds = time.monotonic() - started
        return {"seconds": seconds, "nodes": result.nodes, "missing": result.missing, "error": result.error}

    def _keep_asking(self, modes, pause_s):
        for turn in itertools.count():
            mode = modes[turn % len(modes)]
            request_id = uuid.uuid4().hex if mode == "consensus" else None
            # A failed request is sent again under its id, and so is one in ten that succeeded.
            for attempt in range(_ATTEMPTS):
                if self._stopping.wait(pause_s):
                    return
                if self.classify(mode, turn % len(COLOURS), request_id):
                    with self._lock:
                        self._decided += mode == "consensus"
                    if attempt or turn % 10:
                        break

    def _write_record(self, kind, **facts):
        with self._lock:
            print(json.dumps({"kind": kind, **facts}), file=self._record, flush=True)


def main(folder, record_path):
    with Client(folder) as client, open(record_path, "a") as record:
        recording = RecordingClient(client, record)
        for line in sys.stdin:
            verb, arguments = json.loads(line)
            faulthandler.dump_traceback_later(_HANG_S, exit=True)
            print(json.dumps(getattr(recording, verb)(**arguments)), flush=True)
            faulthandler.cancel_dump_traceback_later()


if __name__ == "__main__":
    main(*sys.argv[1:])
