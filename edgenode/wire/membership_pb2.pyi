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
    __slots__ = ("cluster_id", "cluster_name", "epoch", "previous", "admin_key", "members", "classes")
    CLUSTER_ID_FIELD_NUMBER: _ClassVar[int]
    CLUSTER_NAME_FIELD_NUMBER: _ClassVar[int]
    EPOCH_FIELD_NUMBER: _ClassVar[int]
    PREVIOUS_FIELD_NUMBER: _ClassVar[int]
    ADMIN_KEY_FIELD_NUMBER: _ClassVar[int]
    MEMBERS_FIELD_NUMBER: _ClassVar[int]
    CLASSES_FIELD_NUMBER: _ClassVar[int]
    cluster_id: bytes
    cluster_name: str
    epoch: int
    previous: bytes
    admin_key: bytes
    members: _containers.RepeatedCompositeFieldContainer[Member]
    classes: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, cluster_id: _Optional[bytes] = ..., cluster_name: _Optional[str] = ..., epoch: _Optional[int] = ..., previous: _Optional[bytes] = ..., admin_key: _Optional[bytes] = ..., members: _Optional[_Iterable[_Union[Member, _Mapping]]] = ..., classes: _Optional[_Iterable[str]] = ...) -> None: ...

class SignedConfiguration(_message.Message):
    __slots__ = ("body", "signature")
    BODY_FIELD_NUMBER: _ClassVar[int]
    SIGNATURE_FIELD_NUMBER: _ClassVar[int]
    body: bytes
    signature: bytes
    def __init__(self, body: _Optional[bytes] = ..., signature: _Optional[bytes] = ...) -> None: ...
