"""A loopback proxy that can stop forwarding, while the kernel goes on acknowledging what it is sent."""

import socket
import threading
from contextlib import suppress


class Proxy:
    def __init__(self, port):
        self._target, self._listener = port, socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self.is_holding, self._released, self._trigger = threading.Event(), threading.Event(), None
        threading.Thread(target=self._accept, daemon=True).start()

    def hold_when(self, trigger):
        """The connection for whose next bytes `trigger(bytes, is_request)` is first true stalls. Others go on."""
        self.is_holding.clear()
        self._released.clear()
        self._trigger = trigger

    def release(self):
        self._trigger = None
        self._released.set()

    def close(self):
        self.release()
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                client, server = self._listener.accept()[0], socket.create_connection(("127.0.0.1", self._target))
                threading.Thread(target=self._serve, args=(client, server), daemon=True).start()

    def _serve(self, client, server):
        with client, server:
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            replies = threading.Thread(target=self._forward, args=(server, client, False), daemon=True)
            replies.start()
            self._forward(client, server, True)
            replies.join()

    def _forward(self, source, sink, is_request):
        with suppress(OSError):
            while piece := source.recv(2**16):
                if (trigger := self._trigger) and trigger(piece, is_request):
                    self._trigger = None
                    self.is_holding.set()
                    self._released.wait()
                sink.sendall(piece)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_WR)
