"""Runs the manual's examples, each page in a folder of its own.

A block with a `title` is saved under that name. Python blocks share a namespace. In `sh` and `console` blocks, each
`martdsl` command must succeed.
"""

import re
import shlex
import tomllib
from pathlib import Path

import pytest

from martdsl.cli.common import bundled

ROOT = Path(__file__).parent.parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r'^```(\w*)(?: title="([^"]+)")?\n(.*?)^```', re.MULTILINE | re.DOTALL)


def run_session(text, command):
    """A command shown with an error must print that very error."""
    for line, shown in re.findall(r"^(?:\$ )?martdsl (.*)\n((?:(?!\$ |martdsl ).*\n)*)", text, re.MULTILINE):
        done = command(*shlex.split(line, comments=True))
        assert (done.status, done.err) == (2, shown) if ": error: " in shown else done.status == 0, line + done.err


@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text("utf-8"))], ids=lambda p: p.stem
)
def test_the_examples_work(page, command):
    namespace = {}
    for language, title, text in BLOCK.findall(page.read_text("utf-8")):
        if title:
            Path(title).write_text(text, "utf-8")
        elif language == "python":
            exec(compile(text, page.name, "exec"), namespace)
        elif language in ("sh", "console"):
            run_session(text, command)
        elif language == "toml":
            tomllib.loads(text)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_the_links_lead_somewhere(page):
    prose = re.sub(r"`[^`\n]*`", "", BLOCK.sub("", page.read_text("utf-8")))
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", prose):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_the_gallery_lists_every_bundled_problem():
    listed = re.findall(r"\]\(\.\./problems/([\w-]+)\.mart\)", (ROOT / "docs/gallery.md").read_text("utf-8"))
    assert set(listed) == set(bundled())
