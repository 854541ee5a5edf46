"""The manual's examples run, and its links lead somewhere."""

import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest

import fastsvm

ROOT = Path(__file__).parent.parent
PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").glob("*.md"))]
FENCE = re.compile(r"^ *```(?P<language>\w*)[^\n]*\n(?P<code>.*?)^ *```", re.MULTILINE | re.DOTALL)
LINK = re.compile(r"\]\(([^)\s]+)[^)]*\)|^\[[^\]]+\]: +(\S+)|(?:src|href)=\"([^\"]+)\"", re.MULTILINE)


def examples(page):
    """A page's Python blocks as one script, each on the lines that it has in the page."""
    text, script = page.read_text("utf-8"), ""
    for block in FENCE.finditer(text):
        if block["language"] == "python":
            script += "\n" * (text.count("\n", 0, block.start("code")) - script.count("\n"))
            script += textwrap.dedent(block["code"])
    return script


def prose(page):
    return FENCE.sub("", page.read_text("utf-8"))


def anchors(page):
    """As GitHub names them."""
    headings = re.findall(r"^#+ +(.*?) *$", prose(page), re.MULTILINE)
    names = [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
    return {f"{name}-{count}" if (count := names[:place].count(name)) else name for place, name in enumerate(names)}


def broken_links(page):
    broken = []
    for link in map("".join, LINK.findall(re.sub(r"`[^`\n]*`", "", prose(page)))):
        url = urlsplit(link)
        if url.scheme or url.netloc:
            continue
        target = page.parent / unquote(url.path) if url.path else page
        if not target.exists() or (url.fragment and target.suffix == ".md" and url.fragment not in anchors(target)):
            broken.append(link)
    return broken


def run_python(arguments, folder):
    paths = [str(Path(fastsvm.__file__).parent.parent), *filter(None, [os.environ.get("PYTHONPATH")])]
    environment = os.environ | {"MPLBACKEND": "Agg", "PYTHONPATH": os.pathsep.join(paths), "PYTHONUTF8": "1"}
    command = [sys.executable, *arguments]
    result = subprocess.run(command, cwd=folder, env=environment, capture_output=True, encoding="utf-8", timeout=900)
    assert result.returncode == 0, result.stderr


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
def test_examples_run(page, tmp_path):
    script = tmp_path / f"{page.name}.py"
    script.write_text(examples(page), "utf-8")
    (tmp_path / "empty").mkdir()
    run_python([script], tmp_path / "empty")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    assert broken_links(page) == []


def test_the_checks_see_what_they_should(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "# A `title`, too\n```python\na = 1\n```\n```py\nb[0](c)\n```\n- item\n  ```python\n  d = 2\n  ```\n"
        "[x](#a-title-too) [x](page.md#absent) ![x](absent.png) [x](https://example.org) `e[0](f)`\n"
    )
    assert examples(page) == "\n\na = 1\n\n\n\n\n\n\nd = 2\n"
    assert broken_links(page) == ["page.md#absent", "absent.png"]


def test_the_site_has_a_page_for_every_public_name():
    modules = {"": fastsvm, "io.": fastsvm.io, "kernels.": fastsvm.kernels, "plot.": fastsvm.plot}
    public = [
        prefix + name for prefix, module in modules.items() for name in module.__all__ if f"{name}." not in modules
    ]
    assert sorted(re.findall(r"^   ([\w.]+)$", (ROOT / "docs" / "api.rst").read_text("utf-8"), re.M)) == sorted(public)
