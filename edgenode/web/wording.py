"""Errors as sentences for the people who read a web page."""

import re

from edgenode.errors import EdgenodeError

# gRPC's own account of a failed connection, which `rpc.translate` puts in brackets.
_TRANSPORT_DETAIL = re.compile(r"(?<=cannot be reached) \(.*?(?:\)(?=\.(?: |$))|$)", re.DOTALL)


def plain(sentence: str) -> str:
    """Without what only a programmer can use. The command line and the logs keep that."""
    shortened = _TRANSPORT_DETAIL.sub("", sentence)
    return shortened + "." if shortened.endswith("cannot be reached") else shortened


def as_sentence(error: Exception) -> str:
    if isinstance(error, EdgenodeError):
        return plain(str(error))
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename or 'A file'} cannot be used: {error.strerror}."
    return f"edgenode met an error that it did not expect ({type(error).__name__}): restart it if this lasts."
