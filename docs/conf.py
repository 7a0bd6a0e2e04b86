"""Builds the manual as a site, with Sphinx: `make docs`. The site needs no network."""

import re
import shutil
from pathlib import Path

from sphinx.application import Sphinx

project = html_title = "simsweep"
extensions = ["myst_parser"]
root_doc = "README"
include_patterns = ["README.md", "CHANGELOG.md", "docs/**", "deployments/**"]
exclude_patterns = [".*", "results", "site", "tests"]  # So that they are not even searched.
myst_heading_anchors = 4
smartquotes = False  # They would turn a flag's two hyphens into a dash.
highlight_language = "text"
html_theme = "furo"
html_copy_source = html_show_copyright = False


def _add_contents(app: Sphinx, page: str, source: list[str]) -> None:
    """Make the sidebar from the README's tables of pages, so that there is one such list."""
    if page != root_doc:
        return
    for caption, table in re.findall(r"^### (.+)\n\n((?:\|.*\n)+)", source[0], re.M):
        pages = "\n".join(re.findall(r"^\| \[.+?\]\((.+?)\.md\)", table, re.M))
        source[0] += f"\n```{{toctree}}\n:hidden:\n:caption: {caption}\n\n{pages}\n```\n"
    source[0] += "\n```{toctree}\n:hidden:\n:glob:\n\ndeployments/*/README\n```\n"


def _add_index(app: Sphinx, error: Exception | None) -> None:
    if error is None:
        shutil.copyfile(Path(app.outdir, "README.html"), Path(app.outdir, "index.html"))


def setup(app: Sphinx) -> None:
    """Called by Sphinx."""
    app.connect("source-read", _add_contents)
    app.connect("build-finished", _add_index)
