"""Alerts to people, through Apprise: chat services, push notifications and mail."""

import logging
import re
import sys
import threading

from edgenode import alerts, limits
from edgenode.alerts import Alert
from edgenode.errors import MissingExtraError, UsageError
from edgenode.watch.delivery.messages import title_and_body
from edgenode.watch.delivery.sender import (
    AlertRefusedError,
    DeliveryError,
    Destination,
    UnavailableDestinationError,
    UnreachableDestinationError,
)
from edgenode.watch.delivery.statuses import failure_of

try:
    from apprise import Apprise, AppriseAsset, NotifyFormat, NotifyType
    from apprise.attachment.memory import AttachMemory
except ImportError:
    raise MissingExtraError("camera", "Sending notifications") from None

_TYPES = {alerts.TEST: NotifyType.INFO, alerts.START: NotifyType.FAILURE, alerts.PROBLEM: NotifyType.WARNING}
# The errors of urllib3, ssl and smtplib that a message may itself cause. Their others come before it is sent.
_CUT_SHORT = {"ProtocolError", "ReadTimeoutError", "SSLEOFError"}
_CUT_SHORT |= {"SMTPDataError", "SMTPSenderRefused", "SMTPServerDisconnected"}


class _FailureReader(logging.Handler):
    """Takes Apprise's log, which may quote a URL, and keeps only each thread's last HTTP status and error types.

    Apprise tells them nowhere else.
    """

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.last = threading.local()

    def forget(self) -> None:
        self.last.status, self.last.errors = None, set()

    def emit(self, record: logging.LogRecord) -> None:
        if found := re.search(r"\berror=([345]\d\d)\b", record.getMessage()):
            self.last.status = int(found[1])
        # Apprise logs while it handles the error.
        self.last.errors, error = getattr(self.last, "errors", set()), sys.exc_info()[1]
        while error and not isinstance(error, DeliveryError):
            self.last.errors.add(type(error))
            error = error.__context__


_failures = _FailureReader()
for _name in ("apprise", "urllib3"):
    logging.getLogger(_name).propagate = False
    logging.getLogger(_name).setLevel(logging.WARNING)
    logging.getLogger(_name).addHandler(_failures)


class NotifierDestination(Destination):
    """Sends each alert as a short message to one Apprise URL, with a start's picture where the service takes one."""

    retry_max_s = limits.NOTIFY_RETRY_MAX_S

    def __init__(self, url: str, position: int, kind: str) -> None:
        """`position` counts from 1."""
        # By default Apprise follows redirects, makes key files, and has receivers fetch its icons from GitHub.
        asset = AppriseAsset(
            app_id="edgenode",
            app_desc="edgenode",
            app_url="",
            image_url_mask="",
            image_url_logo="",
            image_path_mask=False,
            http_redirects=False,
            interpret_emojis=False,
            pgp_autogen=False,
            pem_autogen=False,
            storage_mode="memory",
        )
        try:
            service = Apprise.instantiate(url, asset)
        except Exception:  # Each service parses its own URLs, and its errors may quote them.
            service = None
        if service is None:
            raise UsageError(
                f"Notify URL {position} is not one that Apprise can use: "
                "check its scheme and its parts against Apprise's page for that service."
            )
        # Apprise's 4 s are too few to upload a picture over a slow link.
        if not re.search("[?&][cr]to=", url):
            service.socket_connect_timeout = service.socket_read_timeout = limits.DELIVERY_TIMEOUT_S
        self.kind, self._service = kind, service
        # How often the present alert has failed with its picture, by its id.
        self._picture_failures: dict[str, int] = {}

    def deliver(self, alert: Alert) -> None:
        if picture := alerts.main_picture(alert) if self._service.attachment_support else None:
            failures = self._picture_failures.get(alert["id"], 0)
            try:
                return self._send(alert, picture)
            except AlertRefusedError:
                pass
            except UnavailableDestinationError:
                raise
            except DeliveryError:
                # A service that is down fails on the text too, so the picture still goes when it is back.
                self._picture_failures = {alert["id"]: failures + 1}
                if failures < limits.PICTURE_MAX_ATTEMPTS:
                    raise
        return self._send(alert, None)

    def _send(self, alert: Alert, picture: bytes | None) -> None:
        title, body = title_and_body(alert)
        _failures.forget()
        if self._service.notify(
            title=title,
            body=body,
            body_format=NotifyFormat.TEXT,
            notify_type=_TYPES.get(alert["type"], NotifyType.SUCCESS),
            attach=picture and AttachMemory(picture, f"{alert['id']}.jpg", "image/jpeg"),
        ):
            return
        if status := _failures.last.status:
            raise failure_of(status, f"The {self.kind}")
        errors = _failures.last.errors
        sentence = f"The {self.kind} cannot be reached, or takes no message."
        if any(each.__name__ in _CUT_SHORT for each in errors):
            raise DeliveryError(sentence)
        if any(issubclass(each, OSError) for each in errors):
            raise UnreachableDestinationError(sentence)
        raise UnavailableDestinationError(sentence)
