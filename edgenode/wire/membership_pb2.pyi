from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Member(_message.Message):
    __slots__ = ("name", "role", "certificate", "signing_key")
    NAME_FIELD_NUMBER: _ClassVar[int]
    ROLE_FIELD_NUMBER: _ClassVar[int]
    CERTIFICATE_FIELD_NUMBER: _ClassVar[int]
    SIGNING_KEY_FIELD_NUMBER: _ClassVar[int]
    name: str
    role: str
    certificate: bytes
    signing_key: bytes
    def __init__(self, name: _Optional[str] = ..., role: _Optional[str] = ..., certificate: _Optional[bytes] = ..., signing_key: _Optional[bytes] = ...) -> None: ...

class Configuration(_message.Message):
    __slots__ = ("cluster_id", "cluster_name", "epoch", "previous", "admin_key", "members", "classes", "used_invitations", "invitation", "task", "joining")
    CLUSTER_ID_FIELD_NUMBER: _ClassVar[int]
    CLUSTER_NAME_FIELD_NUMBER: _ClassVar[int]
    EPOCH_FIELD_NUMBER: _ClassVar[int]
    PREVIOUS_FIELD_NUMBER: _ClassVar[int]
    ADMIN_KEY_FIELD_NUMBER: _ClassVar[int]
    MEMBERS_FIELD_NUMBER: _ClassVar[int]
    CLASSES_FIELD_NUMBER: _ClassVar[int]
    USED_INVITATIONS_FIELD_NUMBER: _ClassVar[int]
    INVITATION_FIELD_NUMBER: _ClassVar[int]
    TASK_FIELD_NUMBER: _ClassVar[int]
    JOINING_FIELD_NUMBER: _ClassVar[int]
    cluster_id: bytes
    cluster_name: str
    epoch: int
    previous: bytes
    admin_key: bytes
    members: _containers.RepeatedCompositeFieldContainer[Member]
    classes: _containers.RepeatedScalarFieldContainer[str]
    used_invitations: _containers.RepeatedScalarFieldContainer[bytes]
    invitation: SignedInvitation
    task: str
    joining: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, cluster_id: _Optional[bytes] = ..., cluster_name: _Optional[str] = ..., epoch: _Optional[int] = ..., previous: _Optional[bytes] = ..., admin_key: _Optional[bytes] = ..., members: _Optional[_Iterable[_Union[Member, _Mapping]]] = ..., classes: _Optional[_Iterable[str]] = ..., used_invitations: _Optional[_Iterable[bytes]] = ..., invitation: _Optional[_Union[SignedInvitation, _Mapping]] = ..., task: _Optional[str] = ..., joining: _Optional[_Iterable[str]] = ...) -> None: ...

class SignedConfiguration(_message.Message):
    __slots__ = ("body", "signature")
    BODY_FIELD_NUMBER: _ClassVar[int]
    SIGNATURE_FIELD_NUMBER: _ClassVar[int]
    body: bytes
    signature: bytes
    def __init__(self, body: _Optional[bytes] = ..., signature: _Optional[bytes] = ...) -> None: ...

class Invitation(_message.Message):
    __slots__ = ("cluster_id", "name", "role", "key", "expires_at", "epoch", "cluster_name", "admin")
    CLUSTER_ID_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    ROLE_FIELD_NUMBER: _ClassVar[int]
    KEY_FIELD_NUMBER: _ClassVar[int]
    EXPIRES_AT_FIELD_NUMBER: _ClassVar[int]
    EPOCH_FIELD_NUMBER: _ClassVar[int]
    CLUSTER_NAME_FIELD_NUMBER: _ClassVar[int]
    ADMIN_FIELD_NUMBER: _ClassVar[int]
    cluster_id: bytes
    name: str
    role: str
    key: bytes
    expires_at: int
    epoch: int
    cluster_name: str
    admin: Member
    def __init__(self, cluster_id: _Optional[bytes] = ..., name: _Optional[str] = ..., role: _Optional[str] = ..., key: _Optional[bytes] = ..., expires_at: _Optional[int] = ..., epoch: _Optional[int] = ..., cluster_name: _Optional[str] = ..., admin: _Optional[_Union[Member, _Mapping]] = ...) -> None: ...

class SignedInvitation(_message.Message):
    __slots__ = ("body", "signature")
    BODY_FIELD_NUMBER: _ClassVar[int]
    SIGNATURE_FIELD_NUMBER: _ClassVar[int]
    body: bytes
    signature: bytes
    def __init__(self, body: _Optional[bytes] = ..., signature: _Optional[bytes] = ...) -> None: ...
