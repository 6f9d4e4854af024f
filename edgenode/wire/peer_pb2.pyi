from edgenode.wire import node_pb2 as _node_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Asks(_message.Message):
    __slots__ = ("asks", "introduction")
    ASKS_FIELD_NUMBER: _ClassVar[int]
    INTRODUCTION_FIELD_NUMBER: _ClassVar[int]
    asks: _containers.RepeatedCompositeFieldContainer[Ask]
    introduction: Introduction
    def __init__(self, asks: _Optional[_Iterable[_Union[Ask, _Mapping]]] = ..., introduction: _Optional[_Union[Introduction, _Mapping]] = ...) -> None: ...

class Introduction(_message.Message):
    __slots__ = ("protocol", "port", "instance")
    PROTOCOL_FIELD_NUMBER: _ClassVar[int]
    PORT_FIELD_NUMBER: _ClassVar[int]
    INSTANCE_FIELD_NUMBER: _ClassVar[int]
    protocol: int
    port: int
    instance: bytes
    def __init__(self, protocol: _Optional[int] = ..., port: _Optional[int] = ..., instance: _Optional[bytes] = ...) -> None: ...

class Ask(_message.Message):
    __slots__ = ("id", "images", "tta", "timeout_ms", "classes_digest")
    ID_FIELD_NUMBER: _ClassVar[int]
    IMAGES_FIELD_NUMBER: _ClassVar[int]
    TTA_FIELD_NUMBER: _ClassVar[int]
    TIMEOUT_MS_FIELD_NUMBER: _ClassVar[int]
    CLASSES_DIGEST_FIELD_NUMBER: _ClassVar[int]
    id: int
    images: _containers.RepeatedScalarFieldContainer[bytes]
    tta: bool
    timeout_ms: int
    classes_digest: bytes
    def __init__(self, id: _Optional[int] = ..., images: _Optional[_Iterable[bytes]] = ..., tta: bool = ..., timeout_ms: _Optional[int] = ..., classes_digest: _Optional[bytes] = ...) -> None: ...

class Answers(_message.Message):
    __slots__ = ("answers", "profile", "reintroduce", "addresses")
    class AddressesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    ANSWERS_FIELD_NUMBER: _ClassVar[int]
    PROFILE_FIELD_NUMBER: _ClassVar[int]
    REINTRODUCE_FIELD_NUMBER: _ClassVar[int]
    ADDRESSES_FIELD_NUMBER: _ClassVar[int]
    answers: _containers.RepeatedCompositeFieldContainer[Answer]
    profile: Profile
    reintroduce: bool
    addresses: _containers.ScalarMap[str, str]
    def __init__(self, answers: _Optional[_Iterable[_Union[Answer, _Mapping]]] = ..., profile: _Optional[_Union[Profile, _Mapping]] = ..., reintroduce: bool = ..., addresses: _Optional[_Mapping[str, str]] = ...) -> None: ...

class Answer(_message.Message):
    __slots__ = ("id", "probabilities", "unreadable")
    ID_FIELD_NUMBER: _ClassVar[int]
    PROBABILITIES_FIELD_NUMBER: _ClassVar[int]
    UNREADABLE_FIELD_NUMBER: _ClassVar[int]
    id: int
    probabilities: bytes
    unreadable: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, id: _Optional[int] = ..., probabilities: _Optional[bytes] = ..., unreadable: _Optional[_Iterable[int]] = ...) -> None: ...

class Profile(_message.Message):
    __slots__ = ("model_digest", "macs", "spec", "seconds_per_image", "unix_time", "consensus_version", "fleet")
    MODEL_DIGEST_FIELD_NUMBER: _ClassVar[int]
    MACS_FIELD_NUMBER: _ClassVar[int]
    SPEC_FIELD_NUMBER: _ClassVar[int]
    SECONDS_PER_IMAGE_FIELD_NUMBER: _ClassVar[int]
    UNIX_TIME_FIELD_NUMBER: _ClassVar[int]
    CONSENSUS_VERSION_FIELD_NUMBER: _ClassVar[int]
    FLEET_FIELD_NUMBER: _ClassVar[int]
    model_digest: bytes
    macs: int
    spec: _node_pb2.InputSpec
    seconds_per_image: float
    unix_time: float
    consensus_version: int
    fleet: FleetProfile
    def __init__(self, model_digest: _Optional[bytes] = ..., macs: _Optional[int] = ..., spec: _Optional[_Union[_node_pb2.InputSpec, _Mapping]] = ..., seconds_per_image: _Optional[float] = ..., unix_time: _Optional[float] = ..., consensus_version: _Optional[int] = ..., fleet: _Optional[_Union[FleetProfile, _Mapping]] = ...) -> None: ...

class FleetProfile(_message.Message):
    __slots__ = ("records", "accepts_cameras", "watched", "unreached", "calibration")
    RECORDS_FIELD_NUMBER: _ClassVar[int]
    ACCEPTS_CAMERAS_FIELD_NUMBER: _ClassVar[int]
    WATCHED_FIELD_NUMBER: _ClassVar[int]
    UNREACHED_FIELD_NUMBER: _ClassVar[int]
    CALIBRATION_FIELD_NUMBER: _ClassVar[int]
    records: int
    accepts_cameras: bool
    watched: _containers.RepeatedScalarFieldContainer[int]
    unreached: _containers.RepeatedScalarFieldContainer[int]
    calibration: bytes
    def __init__(self, records: _Optional[int] = ..., accepts_cameras: bool = ..., watched: _Optional[_Iterable[int]] = ..., unreached: _Optional[_Iterable[int]] = ..., calibration: _Optional[bytes] = ...) -> None: ...

class Envelopes(_message.Message):
    __slots__ = ("messages",)
    MESSAGES_FIELD_NUMBER: _ClassVar[int]
    messages: _containers.RepeatedScalarFieldContainer[bytes]
    def __init__(self, messages: _Optional[_Iterable[bytes]] = ...) -> None: ...

class AgreeEnd(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...
