"""The manual's commands work, its links lead somewhere, and its reference is whole."""

import re

import pytest
from click.testing import CliRunner

import hpcrun
from hpcrun.cli.main import main

from lab import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```console" in page.read_text()], ids=lambda page: page.name
)
def test_the_commands_that_a_page_shows(lab, page):
    (lab.path / "examples").symlink_to(ROOT / "examples")
    for line in re.findall(r"^\$ (.*)", page.read_text(), re.MULTILINE):
        lab.shell("bash", "-c", line).ends(int((re.findall(r"# exit (\d+)", line) or [0])[0]))


def test_links():
    for page in PAGES:
        for target, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
            path = page.parent / (target or page.name)
            assert path.exists(), (page.name, target)
            if anchor:
                headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
                assert anchor in [text.lower().replace(" ", "-") for text in headings], (page.name, anchor)


def test_the_reference_names_every_call_command_and_option():
    reference = (ROOT / "docs" / "reference.md").read_text()
    options = [max(option.opts, key=len) for command in main.commands.values() for option in command.params]
    names = [
        *hpcrun.__all__,
        *(f"hpcrun {name}" for name in main.commands),
        *(o for o in options if o.startswith("--")),
    ]
    assert [name for name in names if name not in reference] == []


@pytest.mark.parametrize("name", main.commands)
def test_each_command_is_listed_and_has_an_example_with_its_own_options(name):
    shown = CliRunner().invoke(main, [name, "--help"]).output
    example = re.search(rf"Example:\n  hpcrun {name} (.*)", shown)[1].partition(" -- ")[0]
    options = {word for option in main.commands[name].params for word in option.opts}
    assert {word for word in example.split() if word.startswith("-")} <= options
    assert re.search(rf"^  {name} ", CliRunner().invoke(main, ["--help"]).output, re.MULTILINE)
