"""Checks of the keys in a folder: whole, private, and on the cluster's list."""

import shlex
from collections.abc import Iterator

from cryptography import x509
from cryptography.hazmat.primitives.serialization import load_pem_private_key

from edgenode.cluster import keys
from edgenode.cluster.folder import Folder
from edgenode.doctor.finding import Finding, fine, problem
from edgenode.errors import ClusterError
from edgenode.membership import ADMIN, ROLES, Membership

REJOIN = "Have the admin remove this member and invite it again, and join in an empty folder."


def check_keys(folder: Folder, membership: Membership | None, prefix: str = "") -> Iterator[Finding]:
    """`membership` is None until the cluster has been founded."""
    roles = [
        role for role in ROLES if folder.key_file(role).exists() or folder.certificate_file(role).exists()
    ]
    if not roles:
        yield problem(f"{prefix}keys", f"There are none in {folder.keys}.", REJOIN)
    for role in roles:
        yield _check_role(folder, membership, role, f"{prefix}{role} key")


def _check_role(folder: Folder, membership: Membership | None, role: str, subject: str) -> Finding:
    replace = "Restore the admin's keys from their backup." if role == ADMIN else REJOIN
    try:
        identity, own = folder.identity(role), keys.read_member(folder, role, role)
        certificate = x509.load_pem_x509_certificate(identity.certificate)
        belong_together = load_pem_private_key(identity.key, None).public_key() == certificate.public_key()
    except ClusterError as error:
        return problem(subject, str(error), f"Run this as the folder's owner. If the file is lost: {replace}")
    except (ValueError, TypeError):
        belong_together = False
    if not belong_together:
        return problem(subject, f"{folder.key_file(role)} or its certificate is damaged.", replace)
    for path in (folder.key_file(role), folder.signing_key_file(role)):
        if path.exists() and path.stat().st_mode & 0o077:
            return problem(
                subject, f"Other users may read {path}.", f"Run `chmod 600 {shlex.quote(str(path))}`."
            )
    if membership is None:
        return fine(subject, "private")
    for member in membership.members:
        if (member.certificate, member.signing_key) == (own.certificate, own.signing_key):
            return fine(subject, f"private, and listed as {member.name}")
    return problem(
        subject, f"It is not on the list of epoch {membership.epoch}: it was removed or altered.", replace
    )
