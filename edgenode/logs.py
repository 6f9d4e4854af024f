"""Log lines, one for each record, for a terminal, a file, journald or a collector."""

import json
import logging
import os
import sys
from datetime import datetime, timezone

from edgenode.text import printable

_SYSLOG_PRIORITIES = {logging.DEBUG: 7, logging.INFO: 6, logging.WARNING: 4, logging.ERROR: 3}
_SYSLOG_CRITICAL = 2


def configure_logging(log_format: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_LogFormatter(as_json=log_format == "json", journal=_writes_to_journal()))
    logging.basicConfig(level=logging.INFO, handlers=[handler], force=True)
    logging.captureWarnings(True)


class _LogFormatter(logging.Formatter):
    """Writes a record as JSON or as text, with nothing in it that could pass for another record."""

    def __init__(self, as_json: bool, journal: bool) -> None:
        super().__init__()
        self._as_json, self._journal = as_json, journal

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, timezone.utc).isoformat(timespec="milliseconds")
        message = record.getMessage()
        trace = self.formatException(record.exc_info) if record.exc_info else ""
        if self._as_json:
            entry = {
                "time": time,
                "level": record.levelname.lower(),
                "logger": record.name,
                "message": message,
            }
            lines = [json.dumps(entry | ({"exception": trace} if trace else {}))]
        else:
            # journald adds the time itself, and takes the level from the prefix.
            head = "" if self._journal else f"{time} {record.levelname} "
            lines = [head + printable(message), *("  " + printable(line) for line in trace.splitlines())]
        prefix = f"<{_SYSLOG_PRIORITIES.get(record.levelno, _SYSLOG_CRITICAL)}>" if self._journal else ""
        return "\n".join(prefix + line for line in lines)


def _writes_to_journal() -> bool:
    """systemd names the stream that it set up, and a child whose output goes elsewhere inherits the name."""
    try:
        stream = os.fstat(sys.stderr.fileno())
    except (OSError, ValueError):
        return False
    return os.environ.get("JOURNAL_STREAM") == f"{stream.st_dev}:{stream.st_ino}"
