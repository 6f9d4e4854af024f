"""What the HTTP status of a failed delivery says of the alert."""

from edgenode.watch.delivery.sender import AlertRefusedError, DeliveryError, UnavailableDestinationError

TOO_LARGE = 413
_FINAL = (400, 409, TOO_LARGE, 422)
# A receiver that crashes on an alert, or takes too long over it, answers so by itself or through its proxy.
_PERHAPS_THE_ALERT = (408, 500, 502, 504)


def failure_of(status: int, subject: str) -> DeliveryError:
    """`subject` begins the sentence. Any other status, such as 401 or 404, can be put right while alerts wait."""
    if 300 <= status < 400:
        # Some receivers redirect after they have taken the alert, so each retry would repeat it.
        return AlertRefusedError(f"HTTP status {status}, a redirect: give the URL that it leads to")
    if status in _FINAL:
        return AlertRefusedError(f"HTTP status {status}")
    failure = DeliveryError if status in _PERHAPS_THE_ALERT else UnavailableDestinationError
    return failure(f"{subject} answers with HTTP status {status}.")
