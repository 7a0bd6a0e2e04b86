"""The exchange for the processes of one machine.

Its mailboxes stay in the process that made it. Every other process keeps one connection to that,
on loopback, and nothing is unpickled until each end has shown the other that it has the key.
"""

import contextlib
import functools
import itertools
import os
import pickle
import secrets
import socket
import threading
from multiprocessing import AuthenticationError
from multiprocessing.connection import Connection, answer_challenge, deliver_challenge
from typing import Any

from sim_core.launcher.exchange import Exchange
from sim_core.launcher.mailboxes import CLOSED, AgentGone, Mailboxes, Reply, pending, settle

HANDSHAKE_S = 60.0
VERSION = b"simsweep exchange 1"

_LOOPBACK = "127.0.0.1"
_BROKEN = (OSError, EOFError, AuthenticationError, AssertionError)


class ProcessExchange(Exchange):
    """Joins the processes of this machine, for as long as the one that made it lives."""

    def __init__(self) -> None:
        self._key = secrets.token_bytes(32)
        home = _ends[self._key] = _Home(self._key)
        self.address = home.address

    def do(self, operation: str, *arguments: Any) -> Reply:
        with _connecting:
            if self._key not in _ends:
                _ends[self._key] = _Visitor(self.address, self._key)
        return _ends[self._key].do(operation, *arguments)

    def close(self) -> None:
        if isinstance(home := _ends.get(self._key), _Home):
            home.close()


class _Wire:
    """A connection. One thread receives, and closes it in the end. Any may send or cut."""

    def __init__(self, connected: socket.socket) -> None:
        connected.settimeout(None)
        connected.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._socket = connected
        self._frames = Connection(os.dup(connected.fileno()))
        self._sending = threading.Lock()

    def shake_hands(self, key: bytes, *, first: bool) -> None:
        patience = threading.Timer(HANDSHAKE_S, self.cut)
        patience.daemon = True
        patience.start()
        try:
            for step in (deliver_challenge, answer_challenge)[:: 1 if first else -1]:
                step(self._frames, key)
            self._frames.send_bytes(VERSION)
            if self._frames.recv_bytes(len(VERSION) + 8) != VERSION:
                raise AuthenticationError("its version of simsweep is another")
        finally:
            patience.cancel()

    def send(self, *message: Any) -> None:
        content = pickle.dumps(message)
        with self._sending, contextlib.suppress(OSError):  # The receiving thread finds out.
            self._frames.send_bytes(content)

    def receive(self) -> Any:
        return self._frames.recv()

    def cut(self) -> None:
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self.cut()
        with self._sending:
            self.disown()

    def disown(self) -> None:
        self._socket.close()
        self._frames.close()


class _Home(Mailboxes):
    def __init__(self, key: bytes) -> None:
        super().__init__()
        self._key = key
        self._listener = socket.create_server((_LOOPBACK, 0))
        self._listener.setblocking(True)  # The user's code may have set a default timeout.
        self._wires: set[_Wire] = set()
        self.address: tuple[str, int] = self._listener.getsockname()
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self) -> None:
        self.do("close")
        with contextlib.suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        for wire in list(self._wires):
            wire.cut()

    def disown(self) -> None:
        self._listener.close()
        for wire in self._wires:
            wire.disown()

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                self._wires.add(wire := _Wire(self._listener.accept()[0]))
                threading.Thread(target=self._serve, args=(wire,), daemon=True).start()

    def _serve(self, wire: _Wire) -> None:
        def send_back(number: int, reply: Reply) -> None:
            wire.send(number, reply.exception() or reply.result())

        with contextlib.closing(wire), contextlib.suppress(*_BROKEN):
            wire.shake_hands(self._key, first=True)
            while True:
                number, *operation = wire.receive()
                self.do(*operation).add_done_callback(functools.partial(send_back, number))
        self._wires.discard(wire)


class _Visitor:
    def __init__(self, address: tuple[str, int], key: bytes) -> None:
        self._numbers = itertools.count()
        self._waiting: dict[int, Reply] = {}
        self._lock = threading.Lock()
        self._wire: _Wire | None = None
        self._lost: str | None = None
        try:
            self._wire = _Wire(socket.create_connection(address, HANDSHAKE_S))
            self._wire.shake_hands(key, first=False)
        except _BROKEN as error:
            self.disown()
            self._lost = (
                f"The exchange cannot be reached ({error}). It is closed, or on another machine: "
                "a ProcessExchange joins the processes of one, and a RayExchange a cluster's."
            )
        else:
            threading.Thread(target=self._listen, args=(self._wire,), daemon=True).start()

    def do(self, operation: str, *arguments: Any) -> Reply:
        reply = pending()
        with self._lock:
            if self._lost or not self._wire:
                reply.set_exception(AgentGone(self._lost))
                return reply
            self._waiting[number := next(self._numbers)] = reply
        self._wire.send(number, operation, *arguments)
        return reply

    def disown(self) -> None:
        if self._wire:
            self._wire.disown()

    def _listen(self, wire: _Wire) -> None:
        with contextlib.closing(wire), contextlib.suppress(*_BROKEN):
            while True:
                number, outcome = wire.receive()
                settle(self._waiting.pop(number), outcome)
        with self._lock:
            self._lost = CLOSED
        for reply in self._waiting.values():
            reply.set_exception(AgentGone(CLOSED))


_ends: dict[bytes, _Home | _Visitor] = {}
_connecting = threading.Lock()


def _start_afresh() -> None:
    """A forked child has its parent's sockets, and would keep them open after the parent died."""
    global _connecting
    _connecting = threading.Lock()
    while _ends:
        _ends.popitem()[1].disown()


os.register_at_fork(after_in_child=_start_afresh)
