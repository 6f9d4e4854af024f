from edgenode.wire import admin_pb2 as _admin_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class FleetRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class RecordBody(_message.Message):
    __slots__ = ("owner", "subject", "kind", "author", "epoch", "version", "shared", "content", "attachments")
    class AttachmentsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: bytes
        def __init__(self, key: _Optional[str] = ..., value: _Optional[bytes] = ...) -> None: ...
    OWNER_FIELD_NUMBER: _ClassVar[int]
    SUBJECT_FIELD_NUMBER: _ClassVar[int]
    KIND_FIELD_NUMBER: _ClassVar[int]
    AUTHOR_FIELD_NUMBER: _ClassVar[int]
    EPOCH_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    SHARED_FIELD_NUMBER: _ClassVar[int]
    CONTENT_FIELD_NUMBER: _ClassVar[int]
    ATTACHMENTS_FIELD_NUMBER: _ClassVar[int]
    owner: str
    subject: str
    kind: str
    author: str
    epoch: int
    version: int
    shared: bool
    content: bytes
    attachments: _containers.ScalarMap[str, bytes]
    def __init__(self, owner: _Optional[str] = ..., subject: _Optional[str] = ..., kind: _Optional[str] = ..., author: _Optional[str] = ..., epoch: _Optional[int] = ..., version: _Optional[int] = ..., shared: bool = ..., content: _Optional[bytes] = ..., attachments: _Optional[_Mapping[str, bytes]] = ...) -> None: ...

class SignedRecord(_message.Message):
    __slots__ = ("body", "signature")
    BODY_FIELD_NUMBER: _ClassVar[int]
    SIGNATURE_FIELD_NUMBER: _ClassVar[int]
    body: bytes
    signature: bytes
    def __init__(self, body: _Optional[bytes] = ..., signature: _Optional[bytes] = ...) -> None: ...

class RecordCursor(_message.Message):
    __slots__ = ("after", "copying", "with_pictures")
    AFTER_FIELD_NUMBER: _ClassVar[int]
    COPYING_FIELD_NUMBER: _ClassVar[int]
    WITH_PICTURES_FIELD_NUMBER: _ClassVar[int]
    after: int
    copying: bool
    with_pictures: bool
    def __init__(self, after: _Optional[int] = ..., copying: bool = ..., with_pictures: bool = ...) -> None: ...

class RecordPage(_message.Message):
    __slots__ = ("records", "cursor")
    RECORDS_FIELD_NUMBER: _ClassVar[int]
    CURSOR_FIELD_NUMBER: _ClassVar[int]
    records: _containers.RepeatedCompositeFieldContainer[ListedRecord]
    cursor: int
    def __init__(self, records: _Optional[_Iterable[_Union[ListedRecord, _Mapping]]] = ..., cursor: _Optional[int] = ...) -> None: ...

class ListedRecord(_message.Message):
    __slots__ = ("digest", "attachments")
    DIGEST_FIELD_NUMBER: _ClassVar[int]
    ATTACHMENTS_FIELD_NUMBER: _ClassVar[int]
    digest: bytes
    attachments: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, digest: _Optional[bytes] = ..., attachments: _Optional[_Iterable[str]] = ...) -> None: ...

class RecordDigests(_message.Message):
    __slots__ = ("digests",)
    DIGESTS_FIELD_NUMBER: _ClassVar[int]
    digests: _containers.RepeatedScalarFieldContainer[bytes]
    def __init__(self, digests: _Optional[_Iterable[bytes]] = ...) -> None: ...

class SignedRecords(_message.Message):
    __slots__ = ("records",)
    RECORDS_FIELD_NUMBER: _ClassVar[int]
    records: _containers.RepeatedScalarFieldContainer[bytes]
    def __init__(self, records: _Optional[_Iterable[bytes]] = ...) -> None: ...

class AttachmentName(_message.Message):
    __slots__ = ("record", "name")
    RECORD_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    record: bytes
    name: str
    def __init__(self, record: _Optional[bytes] = ..., name: _Optional[str] = ...) -> None: ...

class Attachment(_message.Message):
    __slots__ = ("content",)
    CONTENT_FIELD_NUMBER: _ClassVar[int]
    content: bytes
    def __init__(self, content: _Optional[bytes] = ...) -> None: ...

class RecordUploads(_message.Message):
    __slots__ = ("uploads",)
    UPLOADS_FIELD_NUMBER: _ClassVar[int]
    uploads: _containers.RepeatedCompositeFieldContainer[RecordUpload]
    def __init__(self, uploads: _Optional[_Iterable[_Union[RecordUpload, _Mapping]]] = ...) -> None: ...

class RecordUpload(_message.Message):
    __slots__ = ("record", "attachments")
    class AttachmentsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: bytes
        def __init__(self, key: _Optional[str] = ..., value: _Optional[bytes] = ...) -> None: ...
    RECORD_FIELD_NUMBER: _ClassVar[int]
    ATTACHMENTS_FIELD_NUMBER: _ClassVar[int]
    record: bytes
    attachments: _containers.ScalarMap[str, bytes]
    def __init__(self, record: _Optional[bytes] = ..., attachments: _Optional[_Mapping[str, bytes]] = ...) -> None: ...

class CameraHealths(_message.Message):
    __slots__ = ("cameras", "accepts_cameras")
    class CamerasEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: CameraHealth
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[CameraHealth, _Mapping]] = ...) -> None: ...
    CAMERAS_FIELD_NUMBER: _ClassVar[int]
    ACCEPTS_CAMERAS_FIELD_NUMBER: _ClassVar[int]
    cameras: _containers.MessageMap[str, CameraHealth]
    accepts_cameras: bool
    def __init__(self, cameras: _Optional[_Mapping[str, CameraHealth]] = ..., accepts_cameras: bool = ...) -> None: ...

class CameraHealth(_message.Message):
    __slots__ = ("watched", "problems", "last_frame_s", "running_s")
    WATCHED_FIELD_NUMBER: _ClassVar[int]
    PROBLEMS_FIELD_NUMBER: _ClassVar[int]
    LAST_FRAME_S_FIELD_NUMBER: _ClassVar[int]
    RUNNING_S_FIELD_NUMBER: _ClassVar[int]
    watched: bool
    problems: _containers.RepeatedScalarFieldContainer[str]
    last_frame_s: float
    running_s: float
    def __init__(self, watched: bool = ..., problems: _Optional[_Iterable[str]] = ..., last_frame_s: _Optional[float] = ..., running_s: _Optional[float] = ...) -> None: ...

class WatcherQuery(_message.Message):
    __slots__ = ("camera", "wanted", "side", "after")
    class Wanted(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        HEALTH: _ClassVar[WatcherQuery.Wanted]
        FRAME: _ClassVar[WatcherQuery.Wanted]
        MASK: _ClassVar[WatcherQuery.Wanted]
        TRIAL: _ClassVar[WatcherQuery.Wanted]
    HEALTH: WatcherQuery.Wanted
    FRAME: WatcherQuery.Wanted
    MASK: WatcherQuery.Wanted
    TRIAL: WatcherQuery.Wanted
    CAMERA_FIELD_NUMBER: _ClassVar[int]
    WANTED_FIELD_NUMBER: _ClassVar[int]
    SIDE_FIELD_NUMBER: _ClassVar[int]
    AFTER_FIELD_NUMBER: _ClassVar[int]
    camera: str
    wanted: WatcherQuery.Wanted
    side: int
    after: int
    def __init__(self, camera: _Optional[str] = ..., wanted: _Optional[_Union[WatcherQuery.Wanted, str]] = ..., side: _Optional[int] = ..., after: _Optional[int] = ...) -> None: ...

class WatcherReply(_message.Message):
    __slots__ = ("health", "picture", "number", "width", "height", "trial")
    class TrialEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    HEALTH_FIELD_NUMBER: _ClassVar[int]
    PICTURE_FIELD_NUMBER: _ClassVar[int]
    NUMBER_FIELD_NUMBER: _ClassVar[int]
    WIDTH_FIELD_NUMBER: _ClassVar[int]
    HEIGHT_FIELD_NUMBER: _ClassVar[int]
    TRIAL_FIELD_NUMBER: _ClassVar[int]
    health: CameraHealth
    picture: bytes
    number: int
    width: int
    height: int
    trial: _containers.ScalarMap[str, str]
    def __init__(self, health: _Optional[_Union[CameraHealth, _Mapping]] = ..., picture: _Optional[bytes] = ..., number: _Optional[int] = ..., width: _Optional[int] = ..., height: _Optional[int] = ..., trial: _Optional[_Mapping[str, str]] = ...) -> None: ...

class QuorumState(_message.Message):
    __slots__ = ("missing",)
    MISSING_FIELD_NUMBER: _ClassVar[int]
    missing: str
    def __init__(self, missing: _Optional[str] = ...) -> None: ...
