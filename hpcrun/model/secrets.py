"""Telling credentials from other text, to keep them out of run directories and messages."""

import os
import re

_NAME = re.compile(r"SECRET|TOKEN|JWT|PASSW|CREDENTIAL|KEY|AUTH|CONNECTION_STRING|^FSSPEC_", re.IGNORECASE)
_IN_URL = re.compile(r"://[^/@]*:[^@]*@|://.*[?&][^=]*(sig|token|key|secret|passw)[^=]*=", re.IGNORECASE)
_SHORTEST = 6


def has_credentials(url: str) -> bool:
    return bool(_IN_URL.search(url))


def is_secret(name: str, value: str) -> bool:
    return bool(_NAME.search(name)) or has_credentials(value)


def scrub(text: str) -> str:
    """Servers quote what they were sent."""
    for name, value in os.environ.items():
        if len(value) >= _SHORTEST and is_secret(name, value):
            text = text.replace(value, f"${name}")
    return text
