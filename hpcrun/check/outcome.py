"""A run's outcome, which is what it has printed and written, and how two outcomes differ."""

import contextlib
import gzip
import hashlib
import io
import pickletools
import re
import zipfile
import zlib
from collections import Counter
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import NamedTuple

from hpcrun.check import lines
from hpcrun.check.lines import Line
from hpcrun.store import outputs

_MOST_FILES = 2000
_LARGEST_READ_BYTES = 8 << 20  # a larger file is compared as a whole
_CHUNK_BYTES = 1 << 20
# This begins a file of `torch.save` in the format that is no zip archive.
_OLD_PYTORCH_START = b"\x80\x02\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19"

# A file's contents, as they are compared. A text is its lines. Any other file is a set of hashes of
# its parts, chosen so that equal contents give equal sets.
Content = list[Line] | frozenset[str]


class Outcome(NamedTuple):
    output: list[Line]  # of all its attempts
    files: dict[str, Content]
    has_ended: bool
    unread: frozenset[str] = frozenset()  # the files that were too many, or could not be read

    @property
    def names(self) -> frozenset[str]:
        """The names of all the files that the run has written."""
        return self.unread.union(self.files)

    def with_clock_readings(self) -> "Outcome":
        """The same outcome, with possible readings of the clock compared like any other number."""

        def strict(some: list[Line]) -> list[Line]:
            return [line._replace(clock_columns=frozenset(), labels=()) for line in some]

        files = dict(self.files)
        for name, content in files.items():
            if isinstance(content, list):
                files[name] = strict(content)
        return self._replace(output=strict(self.output), files=files)


def collect(output: str, files: Mapping[str, Path], has_ended: bool, took_s: float) -> Outcome:
    """Make a run's outcome from its output and its files.

    Files are read only if the run has ended, since runs that are cut short get unequally far.
    """
    contents = {}
    for name in sorted(files)[:_MOST_FILES] if has_ended else ():
        with contextlib.suppress(OSError):
            contents[name] = _content(files[name], took_s)
    unread = frozenset(files.keys() - contents.keys() if has_ended else ())
    return Outcome(lines.parse(output, took_s), contents, has_ended, unread)


def difference(first: Outcome, second: Outcome, resumed: Outcome, progress: set[str]) -> str | None:
    """How a resumed run differs from two unbroken ones, where those agree.

    `progress` has the shapes of the lines that the resumed run printed before its stops.
    """
    have_ended = first.has_ended and second.has_ended and resumed.has_ended
    if found := lines.in_output(first.output, second.output, resumed.output, progress, have_ended):
        return f"it printed something else.\n{found.in_words()}"
    if not have_ended:
        return None
    if missing := (first.names & second.names) - resumed.names:
        return f"it did not write {min(missing)}."
    for name, content in first.files.items():
        if name in second.unread or name in resumed.unread:
            continue
        if name in second.files:
            found_in_file = _in_file(name, content, second.files[name], resumed.files[name])
        else:
            found_in_file = _in_dated_file(name, content, second, resumed)
        if found_in_file:
            return found_in_file
    return None


def only_in(resumed: Outcome, unbroken: Outcome) -> list[str]:
    """The files that only the resumed run has, apart from those whose names are merely dated."""
    new = resumed.names - unbroken.names
    added = Counter(map(_shape, new)) - Counter(map(_shape, unbroken.names - resumed.names))
    return sorted(name for name in new if _shape(name) in added)


def unexplained_file(
    first: Outcome, second: Outcome, resumed: Outcome, explained: Collection[str]
) -> str | None:
    """A file that only the resumed run has, and that no stop and no chance can account for.

    `explained` are the files that a stop may have left. Logs, and files that are numbered like
    another, do not count either, since each attempt may begin a new one.
    """
    if not (first.has_ended and second.has_ended):
        return None
    shapes = set(map(_shape, first.names))
    if shapes != set(map(_shape, second.names)):
        return None  # even the unbroken runs differ in their files' names
    shapes.update(map(_shape, explained))
    new = (name for name in only_in(resumed, first) if _shape(name) not in shapes)
    return next((name for name in new if not outputs.is_log(name)), None)


def _shape(name: str) -> str:
    """A file's name without its digits."""
    return re.sub(r"\d+", "", name)


def _in_file(name: str, first: Content, second: Content, resumed: Content) -> str | None:
    if isinstance(first, list) and isinstance(second, list) and isinstance(resumed, list):
        if outputs.is_log(name):  # it is compared as printed output is
            every_shape = {line.shape for line in first}
            found = lines.in_output(first, second, resumed, every_shape, has_ended=True)
        else:
            found = lines.in_table(first, second, resumed)
        return found and f"it left other lines in {name}.\n{found.in_words()}"
    if _parts(first) & _parts(second) - _parts(resumed):
        return f"it left other contents in {name}."
    return None


def _in_dated_file(name: str, first: Content, second: Outcome, resumed: Outcome) -> str | None:
    """Compare a file whose name differs from run to run, as one with a date in it does.

    If the second run has the same contents under a name that differs only in digits, the resumed
    run must have too.
    """
    shape = _shape(name)
    if shape in map(_shape, resumed.unread):
        return None  # its twin may be one of those

    def alike(outcome: Outcome) -> list[Content]:
        return [one for other, one in outcome.files.items() if _shape(other) == shape]

    def has_twin(outcome: Outcome) -> bool:
        return any(_parts(one) == _parts(first) for one in alike(outcome))

    if has_twin(second) and not has_twin(resumed):
        return f"it left no file like {name} with the same contents."
    return None


def _parts(content: Content) -> frozenset[str]:
    """The contents as a set, without the possible readings of the clock."""
    if isinstance(content, list):
        return frozenset(f"{line.shape}{line.without(line.clock_columns)}" for line in content)
    return content


def _content(path: Path, run_took_s: float) -> Content:
    # A gzip file's header holds the time, which would make all of its bytes noise.
    with contextlib.suppress(gzip.BadGzipFile, EOFError, zlib.error), gzip.open(path) as unpacked:
        return _content_of(unpacked, run_took_s)
    with path.open("rb") as file:
        return _content_of(file, run_took_s)


def _content_of(file: io.BufferedIOBase, run_took_s: float) -> Content:
    data = file.read(_LARGEST_READ_BYTES + 1)
    if len(data) > _LARGEST_READ_BYTES:
        digest = hashlib.sha256(data)
        while chunk := file.read(_CHUNK_BYTES):
            digest.update(chunk)
        return frozenset([digest.hexdigest()])
    with contextlib.suppress(UnicodeDecodeError):
        if b"\0" not in data:
            return lines.parse(data.decode(), run_took_s)
    return _parts_of_bytes(data)


def _parts_of_bytes(data: bytes) -> frozenset[str]:
    """Hash a binary file: zip archives by their members, pickles by their literals, others whole.

    Equal values can give unequal bytes, since an archive holds times, and a pickle shows which
    objects were shared.
    """
    with contextlib.suppress(zipfile.BadZipFile, ValueError):
        if data.startswith(b"PK"):
            return _parts_of_archives(data)
        if data.startswith(b"\x80"):
            return _parts_of_pickles(data)
    return frozenset([_hash(data)])


def _parts_of_archives(data: bytes) -> frozenset[str]:
    """The parts of every member, in all the zip archives that were written one after another."""
    parts: set[str] = set()
    names = []
    while data:
        archive = zipfile.ZipFile(io.BytesIO(data))  # this finds only the last archive
        members = archive.infolist()
        for member in members:
            names.append(member.filename)
            content = archive.read(member)
            # PyTorch adds a hash of the other members' bytes.
            if "serialization_id" not in member.filename:
                parts |= _parts_of_bytes(content)
        start = min((member.header_offset for member in members), default=0)
        data = data[:start]
    # A set hides a member that was added twice. Only repeated names are counted, since the number
    # of PyTorch's members depends on which tensors share their memory.
    return frozenset([*parts, f"{len(names) - len(set(names))} repeated names"])


def _parts_of_pickles(data: bytes) -> frozenset[str]:
    """The literals of all the pickles in a file, their count, and whatever follows them."""
    file = io.BytesIO(data)
    literals: set[str] = set()
    count = 0  # the literals alone would hide a pickle that was appended twice
    end = 0
    with contextlib.suppress(ValueError):
        while data.startswith(b"\x80", end):
            literals |= _literals_of_next_pickle(file)
            count += 1
            end = file.tell()
    rest = data[end:]
    if data.startswith(_OLD_PYTORCH_START):
        # Its pickles name the tensors by their addresses, which also decide the order of the rest.
        return frozenset([_hash(bytes(sorted(rest)))])
    return frozenset([*literals, f"{count} pickles", _hash(rest)])


def _literals_of_next_pickle(file: io.BytesIO) -> set[str]:
    """Hashes of the numbers, texts and bytes in a pickle. The pickle is not loaded."""
    literals = set()
    for operation, argument, _ in pickletools.genops(file):
        if not operation.name.endswith(("GET", "PUT", "FRAME")):
            literals.add(_hash(ascii(argument).encode()))
    return literals


def _hash(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
