"""The errors. A message names the cause and, if there is one, the remedy."""


class EdgenodeError(Exception):
    """The base of every error that edgenode raises on purpose."""

    # Set on a failed consensus request: a retry with the same id is decided at most once.
    request_id: str | None = None


class UsageError(EdgenodeError):
    """Arguments that make no sense, alone or together."""


class SettingsError(EdgenodeError, ValueError):
    """A mistake in a settings, job or scenario file."""


class ImageError(EdgenodeError):
    """An image that cannot be read, or is past a limit."""


class DataError(EdgenodeError):
    """A data set or label list that cannot be used."""


class ModelError(EdgenodeError):
    """A model that cannot be imported, loaded or run."""


class ClusterError(EdgenodeError):
    """A fault in who belongs to a cluster, or in its folder: keys, membership list or ledger."""


class InvitationError(EdgenodeError):
    """An invitation that is mistyped, used, expired or for another cluster."""

    @classmethod
    def expired(cls) -> "InvitationError":
        return cls("The invitation has expired: ask the admin for a new one.")


class UnavailableError(EdgenodeError):
    """No node could be reached, or none could do the work."""


class OverloadedError(UnavailableError):
    """A queue is full. The request was not started."""


class DeadlineError(EdgenodeError, TimeoutError):
    """No answer came in time."""


class CertificateError(EdgenodeError):
    """A certificate that does not prove what it is shown for."""


class MissingExtraError(EdgenodeError):
    """A feature whose optional packages are not installed."""

    def __init__(self, extra: str, purpose: str) -> None:
        super().__init__(
            f"{purpose} needs the '{extra}' extra: run pip install '.[{extra}]' in the edgenode checkout."
        )


def rebuild(kind: str, message: str) -> EdgenodeError:
    """The error that another process raised, from the name of its class."""
    of_input = (UsageError, ImageError, DataError, ModelError, InvitationError)
    of_cluster = (ClusterError, UnavailableError, OverloadedError, DeadlineError)
    return next((each for each in of_input + of_cluster if each.__name__ == kind), EdgenodeError)(message)
