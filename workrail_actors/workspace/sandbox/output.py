"""A command's output: masked, cut to its head and tail, and kept whole in a file, up to a cap."""

import codecs
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import IO

from workrail_actors.masking import Masker

SHOWN = 28_000  # characters
KEPT = 32 << 20  # bytes of one command's output
FILES_KEPT = 16
_LONGEST_SECRET = 8192


class CommandOutput:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._head = ""
        self._tail = ""
        self._length = 0
        self._file: IO[bytes] | None = None
        self._room = KEPT
        self._whole = True

    def add(self, text: str) -> None:
        fitted = self._length <= SHOWN
        self._length += len(text)
        if self._length > SHOWN:
            self._keep(self._head + text if fitted else text)
        self._head += text[: SHOWN - len(self._head)]
        self._tail = (self._tail + text)[-SHOWN // 2 :]

    def close(self) -> str:
        if self._length <= SHOWN:
            return self._head
        note = f"{self._length - SHOWN:,} characters left out"
        if self._file:
            self._file.close()
            note += f"; {'all' if self._whole else 'the start'} of it is in {self._file.name}"
        return f"{self._head[: SHOWN // 2]}\n[... {note} ...]\n{self._tail}"

    def _keep(self, text: str) -> None:
        if not self._whole:
            return
        data = text.encode()
        try:
            self._file = self._file or self._new_file()
            written = self._file.write(data[: self._room])
        except OSError:
            written = 0  # a full disk loses the middle of the output, not the command
        self._room -= written
        self._whole = written == len(data)

    def _new_file(self) -> IO[bytes]:
        with suppress(FileNotFoundError):  # a child run is tidying up too
            files = sorted(self._folder.iterdir(), key=lambda path: -path.stat().st_mtime_ns)
            for old in files[FILES_KEPT - 1 :]:
                old.unlink()
        return tempfile.NamedTemporaryFile(
            buffering=0, dir=self._folder, prefix="", suffix=".txt", delete=False
        )


class Stream:
    """Passes one pipe's bytes on as masked text, holding back what may be half a secret."""

    def __init__(self, output: CommandOutput, masker: Masker) -> None:
        self._output = output
        self._masker = masker
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._held = ""
        self.used = False

    def feed(self, data: bytes) -> None:
        self.used = True
        # No secret spans lines, so whole lines can go at once.
        lines, newline, self._held = (self._held + self._decoder.decode(data)).rpartition("\n")
        self._output.add(self._masker.text(lines + newline))
        if len(self._held) > 2 * _LONGEST_SECRET:
            masked = self._masker.text(self._held)
            self._output.add(masked[:-_LONGEST_SECRET])
            self._held = masked[-_LONGEST_SECRET:]

    def close(self) -> None:
        self._output.add(self._masker.text(self._held + self._decoder.decode(b"", final=True)))
