from edgenode.wire import admin_pb2 as _admin_pb2
from edgenode.wire import membership_pb2 as _membership_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class GuestRequest(_message.Message):
    __slots__ = ("invitation",)
    INVITATION_FIELD_NUMBER: _ClassVar[int]
    invitation: _membership_pb2.SignedInvitation
    def __init__(self, invitation: _Optional[_Union[_membership_pb2.SignedInvitation, _Mapping]] = ...) -> None: ...

class ClusterView(_message.Message):
    __slots__ = ("founding", "proofs", "addresses", "model_digests")
    class AddressesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    FOUNDING_FIELD_NUMBER: _ClassVar[int]
    PROOFS_FIELD_NUMBER: _ClassVar[int]
    ADDRESSES_FIELD_NUMBER: _ClassVar[int]
    MODEL_DIGESTS_FIELD_NUMBER: _ClassVar[int]
    founding: bytes
    proofs: _containers.RepeatedScalarFieldContainer[bytes]
    addresses: _containers.ScalarMap[str, str]
    model_digests: _containers.RepeatedScalarFieldContainer[bytes]
    def __init__(self, founding: _Optional[bytes] = ..., proofs: _Optional[_Iterable[bytes]] = ..., addresses: _Optional[_Mapping[str, str]] = ..., model_digests: _Optional[_Iterable[bytes]] = ...) -> None: ...

class Token(_message.Message):
    __slots__ = ("invitation", "admin_key", "one_time_key", "guest_certificate", "guest_key", "addresses", "own_address", "camera_keys")
    INVITATION_FIELD_NUMBER: _ClassVar[int]
    ADMIN_KEY_FIELD_NUMBER: _ClassVar[int]
    ONE_TIME_KEY_FIELD_NUMBER: _ClassVar[int]
    GUEST_CERTIFICATE_FIELD_NUMBER: _ClassVar[int]
    GUEST_KEY_FIELD_NUMBER: _ClassVar[int]
    ADDRESSES_FIELD_NUMBER: _ClassVar[int]
    OWN_ADDRESS_FIELD_NUMBER: _ClassVar[int]
    CAMERA_KEYS_FIELD_NUMBER: _ClassVar[int]
    invitation: _membership_pb2.SignedInvitation
    admin_key: bytes
    one_time_key: bytes
    guest_certificate: bytes
    guest_key: bytes
    addresses: _containers.RepeatedScalarFieldContainer[str]
    own_address: str
    camera_keys: _containers.RepeatedScalarFieldContainer[bytes]
    def __init__(self, invitation: _Optional[_Union[_membership_pb2.SignedInvitation, _Mapping]] = ..., admin_key: _Optional[bytes] = ..., one_time_key: _Optional[bytes] = ..., guest_certificate: _Optional[bytes] = ..., guest_key: _Optional[bytes] = ..., addresses: _Optional[_Iterable[str]] = ..., own_address: _Optional[str] = ..., camera_keys: _Optional[_Iterable[bytes]] = ...) -> None: ...
