"""Stands between clients and Apache Kafka, to give on demand what a stopping broker gives now and then."""

import socket
import struct
import threading
from contextlib import suppress
from socketserver import BaseRequestHandler, ThreadingTCPServer

_HOST = "127.0.0.1"
END_TXN, TXN_OFFSET_COMMIT = 26, 28


class Relay(ThreadingTCPServer):
    """Withholds the answers to the API key `unanswered`, and empties metadata of brokers while `lists_no_broker`."""

    daemon_threads = True

    def __init__(self, address):
        super().__init__((_HOST, 0), _Connection)
        self.broker_port, self.address = int(address.rpartition(":")[2]), f"{_HOST}:{self.server_address[1]}"
        self.unanswered, self.withheld = None, 0
        self.lists_no_broker, self.emptied = False, 0
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def edited(self, frame):
        broker, relay = (_HOST.encode() + struct.pack(">i", at) for at in (self.broker_port, self.server_address[1]))
        brokers = b"\x02" + struct.pack(">i", 1) + b"\x0a" + broker + b"\x00\x00"  # a compact array: node 1, no rack
        if self.lists_no_broker and brokers in frame[:40]:
            self.emptied += 1
            return frame.replace(brokers, b"\x01")
        return frame.replace(broker, relay)


class _Connection(BaseRequestHandler):
    muted = None

    def handle(self):
        with suppress(OSError), socket.create_connection((_HOST, self.server.broker_port)) as broker:
            threading.Thread(target=_forward, args=(self.request, broker, self.asked), daemon=True).start()
            _forward(broker, self.request, self.answered)

    def asked(self, frame):
        if int.from_bytes(frame[:2]) == self.server.unanswered:
            self.muted = frame[4:8]  # the correlation id, with which its answer begins
        return frame

    def answered(self, frame):
        if frame[:4] != self.muted:
            return self.server.edited(frame)
        self.server.withheld += 1
        return None


def _forward(source, target, edit):
    with suppress(OSError), source.makefile("rb") as frames:
        while size := frames.read(4):
            if frame := edit(frames.read(int.from_bytes(size))):
                target.sendall(len(frame).to_bytes(4) + frame)
    with suppress(OSError):
        target.shutdown(socket.SHUT_RDWR)
