"""Requests a second, from a client that does little more than write bytes to a few sockets."""

import re
import selectors
import socket
import time

from benchmarks.client import HOST, Request, ServerError

CONNECTIONS = 8
_LENGTH = re.compile(rb"content-length: (\d+)", re.IGNORECASE)


def rate(port: int, request: Request, seconds: float = 3) -> float:
    body = request.body or b""
    head = f"{request.method} {request.path} HTTP/1.1\r\nHost: {HOST}\r\nContent-Type: {request.content_type}\r\n"
    message = f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body
    with selectors.DefaultSelector() as selector:
        connections = [socket.create_connection((HOST, port)) for _ in range(CONNECTIONS)]
        for connection in connections:
            selector.register(connection, selectors.EVENT_READ, bytearray())
            connection.sendall(message)
        started, answered = time.perf_counter(), 0
        while (elapsed := time.perf_counter() - started) < seconds:
            for key, _ in selector.select(1):
                key.data.extend(key.fileobj.recv(2**16))
                if _is_whole(key.data):
                    key.data.clear()
                    key.fileobj.sendall(message)
                    answered += 1
        for connection in connections:
            connection.close()
    return answered / elapsed


def _is_whole(reply: bytearray) -> bool:
    head, gap, body = reply.partition(b"\r\n\r\n")
    if gap and head[9:12] != b"200":
        raise ServerError(reply[:300].decode(errors="replace"))
    return bool(gap) and len(body) >= int(_LENGTH.search(head)[1])
