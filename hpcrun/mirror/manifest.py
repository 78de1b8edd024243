"""What a mirror holds at one moment: a run's files, each as immutable, checksummed parts."""

import json
import re
from dataclasses import dataclass, field
from hashlib import sha256
from typing import NamedTuple

from hpcrun.model import codec
from hpcrun.model.errors import HpcrunError
from hpcrun.store.journal import Stretch, position
from hpcrun.store.layout import FORMAT

_PATH = re.compile(r"(journal|values|checkpoints|script|evaluations)(/(?!\.\.?(/|\Z))[^/\0]+)+")
_OBJECT = re.compile(r"[0-9a-z-]+")


class Part(NamedTuple):
    """A piece of a file, which the mirror stores under the name `object`."""

    object: str
    size: int
    sha256: str

    def matches(self, data: bytes) -> bool:
        return sha256(data).hexdigest() == self.sha256


class File(NamedTuple):
    parts: list[Part]
    size: int
    mtime_ns: int = 0
    executable: bool = False
    link: str | None = None


@dataclass
class Manifest:
    """The list of the files that a mirror holds after one upload.

    `id` is the run's, and `history` says how much of each attempt's journal the files hold.
    """

    id: str
    epoch: float = 0.0
    host: str = ""
    history: list[Stretch] = field(default_factory=list)
    files: dict[str, File] = field(default_factory=dict)
    name: str = ""  # its file's name: a number that grows, then its writer's token

    @property
    def end(self) -> int:
        """The position in the journal up to which it holds the run."""
        if not self.history:
            return 0
        last = self.history[-1]
        return position(last.attempt, last.size)

    def objects(self) -> set[str]:
        return {part.object for file in self.files.values() for part in file.parts}

    def encode(self) -> bytes:
        fields = {
            "id": self.id,
            "epoch": self.epoch,
            "host": self.host,
            "history": self.history,
            "files": self.files,
        }
        body = json.dumps({"hpcrun_format": FORMAT} | fields, separators=(",", ":")).encode()
        return sha256(body).hexdigest().encode() + b" " + body

    @classmethod
    def decode(cls, name: str, data: bytes) -> "Manifest | None":
        """Parse and check a manifest. None if it is torn, as one still being written may be."""
        digest, _, body = data.partition(b" ")
        if sha256(body).hexdigest().encode() != digest:
            return None
        fields = json.loads(body)
        if fields["hpcrun_format"] > FORMAT:
            raise HpcrunError(
                f"The mirror has format {fields['hpcrun_format']}, newer than {FORMAT}. Upgrade "
                "hpcrun."
            )
        files = codec.rebuild(dict[str, File], fields["files"])
        for path, file in files.items():
            has_plain_names = all(_OBJECT.fullmatch(part.object) for part in file.parts)
            if not (_PATH.fullmatch(path) and has_plain_names):
                raise HpcrunError(
                    f"The mirror names {path!r}, which is outside the run. Do not trust it."
                )
        history = [Stretch(*stretch) for stretch in fields["history"]]
        return cls(fields["id"], fields["epoch"], fields["host"], history, files, name)


def number_in(name: str) -> int:
    """The number with which a manifest's name begins."""
    return int(name.partition("-")[0])
