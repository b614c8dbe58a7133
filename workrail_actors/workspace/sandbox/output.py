"""Collecting a command's output: masking secrets, and truncating it when it is long."""

import codecs
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import IO

from workrail_actors.masking import Masker

SHOWN = 28_000  # the most characters shown of one command's output
KEPT = 32 << 20  # the most bytes saved of one command's output
FILES_KEPT = 16
_JOB_LOGS_KEPT = 32
LOG_KEPT = 8 << 20  # a log that reaches this many bytes starts again


class CommandOutput:
    """Collects output. Long output is cut to its head and tail, and saved to a file."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._head = self._tail = ""
        self._length = 0
        self._file: IO[bytes] | None = None
        self._bytes_left = KEPT
        self._saved_all = True

    def add(self, text: str) -> None:
        fitted_before = self._length <= SHOWN
        self._length += len(text)
        if self._length > SHOWN:
            self._save(self._head + text if fitted_before else text)
        self._head += text[: SHOWN - len(self._head)]
        self._tail = (self._tail + text)[-SHOWN // 2 :]

    def close(self) -> str:
        """Return the text to show. If it was truncated, a note in it names the saved file."""
        if self._length <= SHOWN:
            return self._head
        note = f"{self._length - SHOWN:,} characters left out"
        if self._file:
            self._file.close()
            note += f"; {'all' if self._saved_all else 'the start'} of it is in {self._file.name}"
        return f"{self._head[: SHOWN // 2]}\n[... {note} ...]\n{self._tail}"

    def _save(self, text: str) -> None:
        if not self._saved_all:
            return
        data = text.encode()
        try:
            self._file = self._file or _new_file(self._folder, "output.", ".txt", FILES_KEPT)
            written = self._file.write(data[: self._bytes_left])
        except OSError:
            written = 0  # a full disk loses the middle of the output, not the command
        self._bytes_left -= written
        self._saved_all = written == len(data)


class Stream:
    """Decodes and masks the bytes of one pipe, and adds them to `output`, if there is one."""

    def __init__(self, output: "CommandOutput | Log | None", masker: Masker) -> None:
        self._add = output.add if output else lambda _: None
        self._masker = masker
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._buffer = ""
        self.used = False

    def feed(self, data: bytes) -> None:
        self.used = True
        ready, self._buffer = self._masker.split(self._buffer + self._decoder.decode(data))
        self._add(ready)

    def close(self) -> None:
        self._add(self._masker.text(self._buffer + self._decoder.decode(b"", final=True)))


class Log:
    """The file that takes the output of a service or a background job, with secrets masked."""

    def __init__(self, path: Path, masker: Masker) -> None:
        self.path = path
        self._file = path.open("ab", buffering=0)
        self.stdout, self.stderr = Stream(self, masker), Stream(self, masker)

    def add(self, text: str) -> None:
        with suppress(OSError):  # a full disk loses output, not the job
            if self._file.tell() > LOG_KEPT:
                self._file.truncate(0)
                self._file.write(b"[Earlier output was dropped.]\n")
            self._file.write(text.encode())

    def close(self, last_line: str) -> None:
        self.stdout.close()
        self.stderr.close()
        self.add(f"\n{last_line}\n")
        self._file.close()

    def tail(self) -> str:
        return self.path.read_bytes()[-2000:].decode(errors="replace").strip()


def new_job_log(folder: Path, masker: Masker) -> Log:
    with _new_file(folder, "job.", ".log", _JOB_LOGS_KEPT) as file:
        return Log(Path(file.name), masker)


def _new_file(folder: Path, prefix: str, suffix: str, most: int) -> IO[bytes]:
    """Create a file, and delete the oldest of its kind. The folder holds other kinds too."""
    with suppress(FileNotFoundError):  # a child run may be deleting the same files
        files = sorted(folder.glob(f"{prefix}*{suffix}"), key=lambda path: -path.stat().st_mtime_ns)
        for old in files[most - 1 :]:
            old.unlink()
    return tempfile.NamedTemporaryFile(
        buffering=0, dir=folder, prefix=prefix, suffix=suffix, delete=False
    )
