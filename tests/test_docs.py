"""The manual's links lead somewhere, and its examples run."""

import re
from pathlib import Path

import pytest
import typer
from support.needs import REPOSITORY

from zeropoint.cli import app

PAGES = sorted([REPOSITORY / "README.md", *REPOSITORY.glob("docs/*.md"), *REPOSITORY.glob("examples/*.md")])


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(REPOSITORY)))
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https://)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_readme_names_every_page():
    readme = (REPOSITORY / "README.md").read_text()
    assert [page.name for page in REPOSITORY.glob("docs/*.md") if f"(docs/{page.name})" not in readme] == []


@pytest.mark.parametrize("page", ["README.md", "docs/python.md"])
def test_the_python_example_runs(page, monkeypatch):
    (example,) = re.findall(r"```python\n(.*?)```", (REPOSITORY / page).read_text(), re.DOTALL)
    monkeypatch.chdir(REPOSITORY)
    names = {}
    exec(example, names)
    assert names["session"].outputs


@pytest.mark.parametrize(
    ("page", "result"),
    [
        ("batch", "classes"),
        ("blame", "worst"),
        ("cli", "description"),
        ("debug-commands", "steps"),
        ("extract", "spec_text"),
        ("litert", "scores"),
    ],
)
def test_the_example_of_a_tool_runs(page, result, tmp_path, monkeypatch):
    (example,) = re.findall(r"```python\n(.*?)```", (REPOSITORY / f"docs/{page}.md").read_text(), re.DOTALL)
    monkeypatch.chdir(tmp_path)
    Path("examples").symlink_to(REPOSITORY / "examples")
    names = {}
    exec(example, names)
    assert names[result] is not None


def test_the_page_of_commands_links_to_every_command():
    listed = re.findall(r"\[`(\w+)`\]\(", (REPOSITORY / "docs/cli.md").read_text().split("| Exit status")[0])
    assert listed == list(typer.main.get_command(app).commands)
