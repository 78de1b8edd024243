"""The manual's commands work."""

import re

import pytest

from support.lab import PAGES, ROOT


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```console" in page.read_text()], ids=lambda page: page.name
)
def test_the_commands_that_a_page_shows(lab, page):
    (lab.path / "examples").symlink_to(ROOT / "examples")
    for line in re.findall(r"^\$ ((?:.*\\\n)*.*)", page.read_text(), re.MULTILINE):
        lab.shell("bash", "-c", line).ends(int((re.findall(r"# exit (\d+)", line) or [0])[0]))
