"""The manual's links lead somewhere, and its reference is whole."""

import re
import runpy

import click
import hpcrun
import pytest
from click.testing import CliRunner
from hpcrun.cli.main import main

from support.lab import PAGES, ROOT


def links(page):
    return re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text())


def anchor_of(heading):
    return re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")


def test_links():
    for page in PAGES:
        for target, anchor in links(page):
            path = page.parent / (target or page.name)
            assert path.exists(), (page.name, target)
            if anchor:
                headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
                assert anchor in map(anchor_of, headings), (page.name, anchor)


def test_every_page_can_be_reached_from_the_readme():
    reached = [ROOT / "README.md"]
    for page in reached:
        targets = {(page.parent / target).resolve() for target, _ in links(page)}
        reached += targets.intersection(PAGES).difference(reached)
    assert set(reached) == set(PAGES)


def test_the_tutorial_and_the_guides_stay_under_10_000_words():
    pages = [ROOT / "docs" / "tutorial.md", *ROOT.glob("docs/guides/*.md")]
    assert len(pages) > 1
    assert sum(len(page.read_text().split()) for page in pages) < 10_000


GENERATOR = runpy.run_path(str(ROOT / "docs" / "generate_options.py"))
OPTIONS_PAGE = GENERATOR["PAGE"].read_text()
REFERENCE = (ROOT / "docs" / "reference.md").read_text()
SHARED_OPTIONS = OPTIONS_PAGE.partition(GENERATOR["MARK"])[2]
OPTION = re.compile(r"(?<![\w-])--?[a-z][a-z-]*")


def spellings(command):
    options = [one for one in command.params if isinstance(one, click.Option)]
    return {word for option in options for word in option.opts + option.secondary_opts}


def missing_options(reference):
    """An option must stand in its command's usage line, or head a row of the shared options."""
    usages = re.findall(r"^hpcrun (\w+) (.*(?:\n +.*)*)", reference, re.MULTILINE)
    shared = OPTION.findall(" ".join(re.findall(r"^\| (`--.*?) \| ", reference, re.MULTILINE)))
    missing = set()
    for name, command in main.commands.items():
        usage = " ".join(text for of, text in usages if of == name)
        listed = OPTION.findall(usage) + (shared if "[OPTIONS]" in usage else [])
        missing |= spellings(command) - set(listed)
    return missing


def test_the_tables_of_options_are_current():
    assert GENERATOR["page"]() == OPTIONS_PAGE, "run: python docs/generate_options.py"


def test_the_reference_names_every_option():
    assert missing_options(REFERENCE + SHARED_OPTIONS) == set()


def test_any_option_that_the_reference_lacked_would_be_missed():
    for option in set().union(*map(spellings, main.commands.values())):
        without = re.sub(rf"(?<![\w-]){option}(?![\w-])", "--other", REFERENCE + SHARED_OPTIONS)
        assert missing_options(without) == {option}


def test_the_reference_has_a_row_for_every_name_and_a_line_for_every_command():
    first_cells = " ".join(re.findall(r"^\| (`.*?) \| ", REFERENCE, re.MULTILINE))
    assert set(hpcrun.__all__) - set(re.findall(r"`(\w+)", first_cells)) == set()
    assert set(re.findall(r"^hpcrun (\w+) ", REFERENCE, re.MULTILINE)) == set(main.commands)


@pytest.mark.parametrize("name", main.commands)
def test_each_command_is_listed_and_has_an_example_with_its_own_options(name):
    shown = CliRunner().invoke(main, [name, "--help"]).output
    example = re.search(rf"Example:\n  hpcrun {name} (.*)", shown)[1].partition(" -- ")[0]
    options = {word for option in main.commands[name].params for word in option.opts}
    words = re.sub(r"'.*?'", "", example).split()  # what --sbatch quotes are Slurm's options
    assert {word for word in words if word.startswith("-")} <= options
    assert re.search(rf"^  {name} ", CliRunner().invoke(main, ["--help"]).output, re.MULTILINE)


@pytest.mark.parametrize("name", main.commands)
def test_help_names_every_option_or_is_shorter_than_help_all_which_does(name):
    shown = CliRunner().invoke(main, [name, "--help"]).output
    if re.search(rf"^hpcrun {name} .*\[OPTIONS\]", REFERENCE, re.MULTILINE):
        short, shown = shown, CliRunner().invoke(main, [name, "--help-all"]).output
        assert f"hpcrun {name} --help-all" in short
        assert len(short) < len(shown)
    # The flags stand before the two spaces that begin their help, which may name other options.
    flags = re.findall(r"^  (-.*?)(?:  |$)", shown, re.MULTILINE)
    assert spellings(main.commands[name]) <= set(OPTION.findall(" ".join(flags)))
