"""Asks the container runtime as the kubelet does, through CRI, so that its mirrors and logins count.

Many nodes have no crictl, and `ctr` goes round CRI. So this speaks the little of gRPC that one short call needs.
"""

from __future__ import annotations

import socket
import struct
from dataclasses import dataclass
from typing import Any, BinaryIO

from ..protocol import NodeError

_PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"

# HTTP/2's kinds of frames.
_DATA = 0
_HEADERS = 1
_RESET = 3
_SETTINGS = 4
_GO_AWAY = 7
_WINDOW_UPDATE = 8

# HTTP/2's flags.
_END_STREAM = 1
_ACK = 1
_END_HEADERS = 4

_INITIAL_WINDOW_SIZE = 4
_WINDOW = 1 << 30  # More than any answer, so that the server never waits for us.
_RUNNING = 1


class Refused(NodeError):
    """The runtime has answered with an error. Its text is compressed in a way that we do not read."""


@dataclass(frozen=True)
class Container:
    id: str
    pod: str  # As namespace/name.
    created: float


def digests(endpoint: str) -> list[str]:
    """Returns each image that was pulled from a registry, as `repository@digest`."""
    images = _fields(_call(endpoint, "ImageService/ListImages", b""), 1)
    return sorted(name.decode() for image in images for name in _fields(image, 3))


def pull(endpoint: str, image: str, timeout: float) -> None:
    _call(endpoint, "ImageService/PullImage", _field(1, _field(1, image.encode())), timeout)


def running_containers(endpoint: str) -> list[Container]:
    request = _field(1, _field(2, _field(1, _RUNNING)))
    containers = []
    for message in _fields(_call(endpoint, "RuntimeService/ListContainers", request), 1):
        labels = {_text(entry, 1): _text(entry, 2) for entry in _fields(message, 8)}
        pod = f"{labels.get('io.kubernetes.pod.namespace')}/{labels.get('io.kubernetes.pod.name')}"
        created_nanoseconds = _fields(message, 7)[0]
        containers.append(Container(id=_text(message, 1), pod=pod, created=created_nanoseconds / 1e9))
    return containers


def stop(endpoint: str, container: Container, grace_seconds: int) -> None:
    request = _field(1, container.id.encode()) + _field(2, grace_seconds)
    _call(endpoint, "RuntimeService/StopContainer", request, grace_seconds + 30)


def _call(endpoint: str, method: str, request: bytes, timeout: float = 15) -> bytes:
    headers = {
        ":method": "POST",
        ":scheme": "http",
        ":path": f"/runtime.v1.{method}",
        ":authority": "localhost",
        "content-type": "application/grpc",
        "te": "trailers",
    }
    frames = [
        _frame(_SETTINGS, 0, 0, struct.pack(">HI", _INITIAL_WINDOW_SIZE, _WINDOW)),
        _frame(_WINDOW_UPDATE, 0, 0, struct.pack(">I", _WINDOW)),
        _frame(_HEADERS, _END_HEADERS, 1, b"".join(_header(name, value) for name, value in headers.items())),
        _frame(_DATA, _END_STREAM, 1, struct.pack(">BI", 0, len(request)) + request),
    ]
    try:
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(timeout)
            connection.connect(endpoint)
            connection.sendall(_PREFACE + b"".join(frames))
            with connection.makefile("rb") as incoming:
                answer = _read_answer(connection, incoming)
    except OSError as error:
        raise NodeError(f"the container runtime at {endpoint} gives no answer ({error})") from None
    if not answer:
        raise Refused(f"the container runtime fails at {method}")
    return answer[5:]


def _read_answer(connection: socket.socket, incoming: BinaryIO) -> bytes:
    """A call that succeeds sends a message, with five bytes before it. One that fails sends only headers."""
    answer = b""
    while len(head := incoming.read(9)) == 9:
        kind, flags = head[3:5]
        payload = incoming.read(int.from_bytes(head[:3], "big"))
        if kind == _DATA:
            answer += payload
        if kind == _SETTINGS and not flags & _ACK:
            connection.sendall(_frame(_SETTINGS, _ACK, 0, b""))
        if kind == _HEADERS and flags & _END_STREAM:
            return answer
        if kind in (_RESET, _GO_AWAY):
            break
    raise OSError("it has closed the connection")


def _frame(kind: int, flags: int, stream: int, payload: bytes) -> bytes:
    return len(payload).to_bytes(3, "big") + struct.pack(">BBI", kind, flags, stream) + payload


def _header(name: str, value: str) -> bytes:
    """Encodes a header in HPACK's literal form, which here takes texts of fewer than 127 bytes."""
    return bytes([0, len(name)]) + name.encode() + bytes([len(value)]) + value.encode()


def _field(number: int, value: bytes | int) -> bytes:
    """One field of a protobuf message."""
    if isinstance(value, int):
        return _varint(number << 3) + _varint(value)
    return _varint(number << 3 | 2) + _varint(len(value)) + value


def _fields(message: bytes, number: int) -> list[Any]:
    """The values of one field. The messages that we read hold only numbers, texts and other messages."""
    values: list[Any] = []
    position = 0
    while position < len(message):
        tag, position = _read_varint(message, position)
        size_or_number, position = _read_varint(message, position)
        value: bytes | int = size_or_number
        if tag & 7 == 2:
            value = message[position : position + size_or_number]
            position += size_or_number
        if tag >> 3 == number:
            values.append(value)
    return values


def _text(message: bytes, number: int) -> str:
    return b"".join(_fields(message, number)).decode()


def _varint(number: int) -> bytes:
    if number < 0x80:
        return bytes([number])
    return bytes([number & 0x7F | 0x80]) + _varint(number >> 7)


def _read_varint(message: bytes, position: int) -> tuple[int, int]:
    """Returns the number, and the position after it."""
    if message[position] < 0x80:
        return message[position], position + 1
    higher, end = _read_varint(message, position + 1)
    return message[position] & 0x7F | higher << 7, end
