"""Non-blocking message passing between processes."""

import contextlib
import multiprocessing
import queue
import signal
import threading
from dataclasses import dataclass
from importlib import import_module
from typing import Any, dataclass_transform


@dataclass_transform(frozen_default=True)
class Message:
    """Base class of all messages. Each subclass is a frozen dataclass."""

    def __init_subclass__(cls) -> None:
        dataclass(frozen=True)(cls)


class Disconnected(Message):
    """The last message of a connection: the other process has closed it or has exited."""


class Connection:
    """One end of a pipe. Background threads read and write it, so sending never blocks."""

    def __init__(self, pipe: Any) -> None:
        self._pipe = pipe
        self._inbox: queue.SimpleQueue[Message] = queue.SimpleQueue()
        self._outbox: queue.SimpleQueue[Message | None] = queue.SimpleQueue()
        self._writer = threading.Thread(target=self._write_messages, daemon=True)
        self._writer.start()
        threading.Thread(target=self._read_messages, daemon=True).start()

    def send_message(self, message: Message) -> None:
        self._outbox.put(message)

    def receive_message(self, timeout_s: float | None = 0) -> Message | None:
        """Return the next message, or None after `timeout_s`. A timeout of None is unlimited."""
        try:
            return self._inbox.get(timeout=timeout_s)
        except queue.Empty:
            return None

    def close_output(self) -> None:
        """Write the queued messages and stop the writer thread, waiting for at most 5 s."""
        self._outbox.put(None)
        self._writer.join(timeout=5)

    def _read_messages(self) -> None:
        try:
            with contextlib.suppress(EOFError, OSError):
                while True:
                    self._inbox.put(self._pipe.recv())
        finally:
            self._inbox.put(Disconnected())

    def _write_messages(self) -> None:
        with contextlib.suppress(OSError):
            while message := self._outbox.get():
                self._pipe.send(message)


class WorkerProcess(Connection):
    """A child process that calls `serve_requests(connection, argument)` of a worker module.

    `module_name` names a module of `neurochip.gui.workers`. Only the child imports it.
    """

    def __init__(self, module_name: str, argument: object) -> None:
        context = multiprocessing.get_context("spawn")
        parent_pipe, child_pipe = context.Pipe()
        arguments = module_name, child_pipe, argument
        self.process = context.Process(target=_run_worker, args=arguments, daemon=True)
        self.process.start()
        child_pipe.close()
        super().__init__(parent_pipe)

    def stop_process(self, timeout_s: float) -> None:
        """Request a shutdown, and kill the process if it has not exited after `timeout_s`."""
        self.send_message(Disconnected())
        self.close_output()
        self.process.join(timeout_s)
        self.process.kill()
        self.process.join()


def _run_worker(module_name: str, pipe: Any, argument: object) -> None:
    # The window process handles SIGINT. Brian2 calls this handler, so it cannot be SIG_IGN.
    signal.signal(signal.SIGINT, lambda *_: None)
    connection = Connection(pipe)
    try:
        import_module(f"neurochip.gui.workers.{module_name}").serve_requests(connection, argument)
    finally:
        connection.close_output()
