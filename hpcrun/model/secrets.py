"""Telling credentials from other text, to keep them out of run directories and messages."""

import os
import re

_NAME = re.compile(
    r"SECRET|TOKEN|JWT|PASSW|CREDENTIAL|KEY|AUTH|CONNECTION_STRING|^FSSPEC_", re.IGNORECASE
)
_USER_AND_COLON = re.compile(r"://[^/@:]*:")
_SECRET_PARAMETER = re.compile(r"sig|token|key|secret|passw", re.IGNORECASE)
_SHORTEST = 6  # `scrub` leaves shorter values as they are


def has_credentials(url: str) -> bool:
    """Whether it has `user:password@`, or a parameter such as `?token=`."""
    if _USER_AND_COLON.search(url.rpartition("@")[0]):
        return True
    _, _, rest = url.partition("://")
    *before_equals_signs, _ = rest.replace("&", "?").split("=")
    return any(_SECRET_PARAMETER.search(text.partition("?")[2]) for text in before_equals_signs)


def is_secret(name: str, value: str) -> bool:
    return bool(_NAME.search(name)) or has_credentials(value)


def scrub(text: str) -> str:
    """The text with each secret of the environment replaced, since servers quote what they got."""
    for name, value in os.environ.items():
        if len(value) >= _SHORTEST and is_secret(name, value):
            text = text.replace(value, f"${name}")
    return text
