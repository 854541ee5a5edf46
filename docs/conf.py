"""Builds the site: `sphinx-build -W docs docs/_build`, after `pip install ".[docs]"`.

The pages are written to be read in the repository, so their links are turned into the site's as they are read.
"""

import os
import re
from pathlib import Path

import fastsvm

DOCS = Path(__file__).parent.resolve()
ROOT = DOCS.parent

project, release = "fastsvm", fastsvm.__version__
extensions = ["myst_parser", "numpydoc", "sphinx.ext.autodoc", "sphinx.ext.autosummary", "sphinx_gallery.gen_gallery"]
exclude_patterns = ["_build", "_templates", "examples"]
templates_path = ["_templates"]
default_role = "code"
smartquotes = False  # which would curl the quotes of an option such as "auto"
suppress_warnings = ["ref.ref"]  # the docstrings that are inherited from scikit-learn refer to its own site

myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3
autodoc_typehints = "none"
numpydoc_show_class_members = False
numpydoc_attributes_as_param_list = True
sphinx_gallery_conf = {
    "examples_dirs": "examples",
    "gallery_dirs": "gallery",
    "within_subsection_order": "FileNameSortKey",
    "download_all_examples": False,
    "abort_on_example_error": True,
    "write_computation_times": False,
    "capture_repr": (),
}

html_theme = "pydata_sphinx_theme"
html_title = f"fastsvm {release}"
html_show_copyright = html_show_sourcelink = False
html_sidebars = {"index": [], "performance": []}

# Pages that live outside this folder, and the copy that the site has of each.
COPIES = {
    ROOT / "CHANGELOG.md": DOCS / "project" / "changelog.md",
    ROOT / "CONTRIBUTING.md": DOCS / "project" / "contributing.md",
    ROOT / "benchmarks" / "README.md": DOCS / "project" / "benchmarks.md",
}
PLACES = COPIES | {path: DOCS / "gallery" / f"{path.stem}.rst" for path in (DOCS / "examples").glob("*.py")}
PLACES[DOCS / "examples"] = DOCS / "gallery" / "index.rst"
PUBLIC = {name: f"{module.__name__}.{name}" for module in (fastsvm.io, fastsvm) for name in module.__all__}
PUBLIC = {name: full for name, full in PUBLIC.items() if name not in ("io", "kernels", "plot")}
ABOUT_SCIKIT_LEARN = {"existing-programs", "migrating", "model-files", "performance"}  # where `SVC` may be theirs


def for_the_site(app, name, source):
    page = DOCS / f"{name}.md"
    if not page.exists():
        return
    home = next((original for original, copy in COPIES.items() if copy == page), page)

    def rewritten(found):
        if found["target"]:
            target = (home.parent / found["target"]).resolve()
            return f"[{found['text']}]({Path(os.path.relpath(PLACES.get(target, target), page.parent)).as_posix()}"
        if found["name"] in PUBLIC and name not in ABOUT_SCIKIT_LEARN:
            return f"{{py:obj}}`~{PUBLIC[found['name']]}`"
        return found[0]

    fence_or_heading = r"^ *```(?s:.*?)^ *```|^#.*"
    link = r"\[(?P<text>[^\]]*)\]\((?P<target>[\w./-]+(?=[#)]))?"
    source[0] = re.sub(rf"{fence_or_heading}|{link}|`(?P<name>[^`\n]+)`", rewritten, source[0], flags=re.MULTILINE)


def setup(app):
    (DOCS / "project").mkdir(exist_ok=True)
    for original, copy in COPIES.items():
        copy.write_bytes(original.read_bytes())
    app.connect("source-read", for_the_site)
