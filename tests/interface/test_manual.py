"""Runs the manual's examples, each page in a folder of its own.

A block with a `title` is saved under that name. Python blocks share a namespace, and an `output` block shows what the
one before it prints. In `sh` and `console` blocks, each `martdsl` command must succeed, and print what the page shows:
the same words, and numbers that agree within their errors.
"""

import math
import re
import shlex
import tomllib
from pathlib import Path

import pytest

from martdsl.cli.common import bundled

ROOT = Path(__file__).parent.parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r'^```(\w*)(?: title="([^"]+)")?\n(.*?)^```', re.MULTILINE | re.DOTALL)


NUMBER = r"-?\d+\.?\d*(?:e[-+]?\d+)?"
FIGURE = re.compile(rf"\(({NUMBER}) ± ({NUMBER})\)e(-?\d+)|({NUMBER})(?: ± ({NUMBER}))?")
VARIES = re.compile(
    r"(?<=in )[\d.]+(?= s:)|^  (solution error|special cases).*\n|(?<=converged) +[\d.]+$", re.MULTILINE
)
BARE = 1e-2  # the relative agreement of numbers that are printed without an error


def figures(text):
    """The words, and each number with its error."""
    text, found = VARIES.sub("", text), []
    for scaled, scaled_error, power, value, error in FIGURE.findall(text):
        scale = 10.0 ** int(power or 0)
        found.append((float(scaled or value) * scale, float(scaled_error or error or "nan") * scale))
    return FIGURE.sub("#", text).split(), found


def assert_agree(printed, shown):
    (words, numbers), (shown_words, shown_numbers) = figures(printed), figures(shown)
    assert words == shown_words, printed
    for (value, error), (expected, expected_error) in zip(numbers, shown_numbers, strict=True):
        assert (
            value == pytest.approx(expected, rel=BARE, abs=1e-9)
            if math.isnan(error)
            else (abs(value - expected) <= 1.5 * (error + expected_error))
        ), printed


def run_session(text, command):
    """A command shown with an error must print that very error."""
    for line, shown in re.findall(r"^(?:\$ )?martdsl (.*)\n((?:(?!\$ |martdsl ).*\n)*)", text, re.MULTILINE):
        done = command(*shlex.split(line, comments=True))
        if ": error: " in shown:
            assert (done.status, done.err) == (2, shown)
            continue
        assert done.status == 0, line + done.err
        if shown.strip() and text.startswith("$"):
            assert_agree(done.out, shown)


def test_a_wrong_number_on_a_page_would_be_noticed():
    shown = "converged in 1.0 s: x\n  E  (1.500 ± 0.010)e-7\n0.25\n"
    assert_agree("converged in 9.3 s: x\n  E  (1.51 ± 0.01)e-7\n0.2501\n", shown)
    for wrong in (("1.500", "1.600"), ("e-7", "e-6"), ("0.25", "0.26"), ("converged", "failed")):
        with pytest.raises(AssertionError):
            assert_agree(shown.replace(*wrong), shown)


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text("utf-8"))], ids=lambda p: p.stem
)
def test_the_examples_work(page, command, capsys):
    namespace = {}
    for language, title, text in BLOCK.findall(page.read_text("utf-8")):
        if title:
            Path(title).write_text(text, "utf-8")
        elif language == "python":
            capsys.readouterr()
            exec(compile(text, page.name, "exec"), namespace)
            printed = capsys.readouterr().out
        elif language == "output":
            assert_agree(printed, text)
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
