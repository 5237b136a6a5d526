"""A long-lived Java process with a line-based request-response protocol and a timeout."""

import subprocess
import weakref
from collections.abc import Sequence
from contextlib import suppress
from queue import Empty, SimpleQueue
from tempfile import TemporaryFile
from threading import Thread
from typing import IO, Any

from wsdec_theano.scoring.java import (
    extract_error_message,
    make_java_command,
    make_java_environment,
)


class NoResponseError(Exception):
    """The process exited, timed out or sent a malformed response."""


class LineProcess:
    """A Java subprocess with a reader and a writer thread, so that a full pipe cannot deadlock.

    It is killed by `close`, when this object is garbage-collected, and when Python exits. If
    Python itself is killed, Java reads end-of-file on stdin and exits.
    """

    def __init__(self, *arguments: str) -> None:
        self._stderr_file = TemporaryFile()  # noqa: SIM115 (it lives as long as the process)
        pipes: Any = {
            "stdin": subprocess.PIPE,
            "stdout": subprocess.PIPE,
            "stderr": self._stderr_file,
        }
        self._process = subprocess.Popen(
            make_java_command(*arguments), env=make_java_environment(), **pipes
        )
        self._responses: SimpleQueue[bytes] = SimpleQueue()
        Thread(
            target=_read_responses, args=(self._process.stdout, self._responses), daemon=True
        ).start()
        self.pid = self._process.pid
        self.close = weakref.finalize(self, _kill_process, self._process, self._stderr_file)

    def send_requests(self, lines: Sequence[str], timeout: float) -> list[str]:
        """Send `lines` and return one response per line, waiting `timeout` seconds for each."""
        text = "".join(line + "\n" for line in lines).encode(errors="replace")
        Thread(target=_write_requests, args=(self._process.stdin, text), daemon=True).start()
        return [self._read_response(timeout) for _ in lines]

    def _read_response(self, timeout: float) -> str:
        try:
            if response := self._responses.get(timeout=timeout):
                return response.decode(errors="replace").rstrip()
        except Empty:
            raise NoResponseError(f"no response in {timeout:g} s") from None
        self._stderr_file.seek(0)
        raise NoResponseError(f"it exited: {extract_error_message(self._stderr_file.read())}")


def _write_requests(pipe: IO[bytes], text: bytes) -> None:
    with suppress(OSError, ValueError):  # `_read_response` reports the failure.
        pipe.write(text)
        pipe.flush()


def _read_responses(pipe: IO[bytes], responses: SimpleQueue[bytes]) -> None:
    with pipe:
        for line in pipe:
            responses.put(line)
    responses.put(b"")


def _kill_process(process: Any, stderr_file: IO[bytes]) -> None:
    process.kill()
    process.wait()
    process.stdin.raw.close()  # Closing the buffered stream would block on the writer thread.
    stderr_file.close()
