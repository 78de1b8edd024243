"""A mirror's location, as users give it."""

import os

from hpcrun.model.errors import HpcrunError
from hpcrun.model.secrets import has_credentials


def is_url(location: str) -> bool:
    return "://" in location


def is_mirror(location: str) -> bool:
    folders = [os.path.join(location, name) for name in ("manifests", "objects")]
    return is_url(location) or all(map(os.path.isdir, folders))


def normalise(location: str) -> str:
    """The form that a run keeps, which must work from any directory and give nothing away."""
    if has_credentials(location):
        raise HpcrunError(
            "The mirror's URL holds a password or token, which would be stored with the run. "
            "Give it through the environment or the driver's own configuration."
        )
    location = location.strip().removeprefix("file://")
    if is_url(location):
        return location.rstrip("/")
    # Links are not followed, since that would hang on a dead mount.
    return os.path.abspath(os.path.expanduser(location))
