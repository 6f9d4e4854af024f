"""An invitation as one line of text."""

import base64
import hashlib

from google.protobuf.message import DecodeError

from edgenode import limits
from edgenode.errors import InvitationError
from edgenode.wire.joining_pb2 import Token

_PREFIX, _FORMAT = "edgenode", "1"
_CHECKSUM_BYTES = 4


def encode(token: Token) -> str:
    content = token.SerializeToString()
    checksum = hashlib.sha256(content).digest()[:_CHECKSUM_BYTES]
    return f"{_PREFIX}{_FORMAT}_{base64.urlsafe_b64encode(content + checksum).decode().rstrip('=')}"


def decode(text: str) -> Token:
    """Takes the token alone or the whole line that `invite` printed, even if a mail program has wrapped it."""
    if len(text) > limits.TOKEN_MAX_CHARACTERS:
        raise InvitationError(
            f"An invitation has at most {limits.TOKEN_MAX_CHARACTERS:,} characters: paste its one line alone."
        )
    packed = "".join(text.split()).removeprefix("edgenodejoin")
    head, _, body = packed.partition("_")
    version = head.removeprefix(_PREFIX)
    if not head.startswith(_PREFIX) or not version.isdigit():
        raise InvitationError("This is not an invitation: paste the line that `edgenode invite` printed.")
    if version != _FORMAT:
        raise InvitationError("This invitation is from a newer release: upgrade edgenode on this device.")
    try:
        raw = base64.urlsafe_b64decode(body + "==")
        token = Token.FromString(raw[:-_CHECKSUM_BYTES])
    except (ValueError, DecodeError):
        token = Token()
    # Encoding it again checks the checksum.
    if encode(token) != packed:
        raise InvitationError("The invitation is mistyped or cut short: copy the whole line again.")
    return token
