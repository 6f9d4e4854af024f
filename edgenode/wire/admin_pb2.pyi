from edgenode.wire import membership_pb2 as _membership_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class ModelChunk(_message.Message):
    __slots__ = ("size", "sha256", "new_classes", "content")
    SIZE_FIELD_NUMBER: _ClassVar[int]
    SHA256_FIELD_NUMBER: _ClassVar[int]
    NEW_CLASSES_FIELD_NUMBER: _ClassVar[int]
    CONTENT_FIELD_NUMBER: _ClassVar[int]
    size: int
    sha256: bytes
    new_classes: bool
    content: bytes
    def __init__(self, size: _Optional[int] = ..., sha256: _Optional[bytes] = ..., new_classes: bool = ..., content: _Optional[bytes] = ...) -> None: ...

class ModelReceipt(_message.Message):
    __slots__ = ("offset", "invitation")
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    INVITATION_FIELD_NUMBER: _ClassVar[int]
    offset: int
    invitation: _membership_pb2.SignedInvitation
    def __init__(self, offset: _Optional[int] = ..., invitation: _Optional[_Union[_membership_pb2.SignedInvitation, _Mapping]] = ...) -> None: ...

class Digest(_message.Message):
    __slots__ = ("sha256",)
    SHA256_FIELD_NUMBER: _ClassVar[int]
    sha256: bytes
    def __init__(self, sha256: _Optional[bytes] = ...) -> None: ...

class PreviousModelRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class PreviousModel(_message.Message):
    __slots__ = ("sha256", "other_classes")
    SHA256_FIELD_NUMBER: _ClassVar[int]
    OTHER_CLASSES_FIELD_NUMBER: _ClassVar[int]
    sha256: bytes
    other_classes: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, sha256: _Optional[bytes] = ..., other_classes: _Optional[_Iterable[str]] = ...) -> None: ...

class CalibrationFile(_message.Message):
    __slots__ = ("content",)
    CONTENT_FIELD_NUMBER: _ClassVar[int]
    content: bytes
    def __init__(self, content: _Optional[bytes] = ...) -> None: ...

class MembershipChange(_message.Message):
    __slots__ = ("signed", "timeout_ms")
    SIGNED_FIELD_NUMBER: _ClassVar[int]
    TIMEOUT_MS_FIELD_NUMBER: _ClassVar[int]
    signed: bytes
    timeout_ms: int
    def __init__(self, signed: _Optional[bytes] = ..., timeout_ms: _Optional[int] = ...) -> None: ...

class Done(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...
