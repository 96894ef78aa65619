"""MkDocs hooks: the README is the home page, links into the checkout keep working, and API pages list themselves."""

from __future__ import annotations

import importlib
import inspect
import posixpath
import re
from pathlib import Path
from typing import Any

from mkdocs.structure.files import File, Files

ROOT = Path(__file__).parents[1]
TABS = {"getting-started": "Getting started", "guides": "Guides", "reference": "Reference", "internals": "Internals"}
LINK = re.compile(r"(?<=\]\()(?!https?:)[\w./-]+(?=[#)])")


def _in_checkout(page: str, link: str) -> str:
    return posixpath.normpath(posixpath.join("" if page == "index.md" else posixpath.dirname(f"docs/{page}"), link))


def _on_site(path: str) -> str:
    """Files from outside `docs/` are served as text, under `source/`."""
    return path.removeprefix("docs/") if path.startswith("docs/") else f"source/{path.lstrip('.')}.txt"


def on_config(config: Any) -> None:
    """The menu has a tab for each kind of reader, and its pages in the order of the README's table."""
    table = (ROOT / "README.md").read_text().partition("## Documentation")[2]
    pages = list(dict.fromkeys(re.findall(r"\(docs/([\w/-]+\.md)\)", table)))
    api = [f"reference/api/{page.name}" for page in sorted((ROOT / "docs/reference/api").glob("*.md"))]
    tabs = [{title: [page for page in pages if posixpath.dirname(page) == folder]} for folder, title in TABS.items()]
    config["nav"] = ["index.md", *tabs, {"API": api}]


def on_files(files: Files, config: Any) -> None:
    files.append(File.generated(config, "index.md", abs_src_path=str(ROOT / "README.md")))
    linked = {
        _in_checkout(page.src_uri, link)
        for page in files.documentation_pages()
        for link in LINK.findall(page.content_string)
    }
    for path in sorted(linked):
        if not path.startswith("docs/") and (ROOT / path).exists():
            members = sorted((ROOT / path).iterdir()) if (ROOT / path).is_dir() else []
            texts = [f"==> {each.name} <==\n{each.read_text()}" for each in members if each.is_file()]
            content = "\n".join(texts) if members else (ROOT / path).read_text()
            files.append(File.generated(config, _on_site(path), content=content))


def _entry(found: Any, heading: str) -> str:
    found = inspect.unwrap(found)
    if inspect.isfunction(found) and "<locals>" in found.__code__.co_qualname:
        # It was made by a function, so mkdocstrings cannot find it in the source.
        signature = f"{heading}{inspect.signature(found)}".replace("'", "")
        return f"## `{heading}`\n\n```python\n{signature}\n```\n\n{inspect.getdoc(found) or ''}\n"
    options = f"    options: {{heading: {heading}, toc_label: {heading}}}"
    return f"::: {found.__module__}.{found.__qualname__}\n{options}\n"


def _names(module_name: str) -> str:
    module = importlib.import_module(module_name)
    public = getattr(module, "__all__", None) or [name for name in vars(module) if not name.startswith("_")]
    parts = [inspect.getdoc(module) or "", ""]
    for name in sorted(public, key=str.lower):
        found = getattr(module, name)
        if (inspect.isclass(found) or inspect.isfunction(found)) and found.__module__.startswith("warpyard"):
            parts.append(_entry(found, name))
    return "\n".join(parts)


def _instructions() -> str:
    parts = []
    for name, found in sorted(importlib.import_module("warpyard.tile_dsl.program.registry").entries().items()):
        defined = found.fget if isinstance(found, property) else found if inspect.isfunction(found) else type(found)
        parts.append(_entry(defined, f"self.{name}"))
    return "\n".join(parts)


def on_page_markdown(markdown: str, page: Any, **_: Any) -> str:
    name = page.file.src_uri
    folder = posixpath.dirname(name) or "."
    pieces = re.split(r"(?ms)(^```.*?^```|`[^`\n]*`)", markdown)
    pieces[::2] = (
        LINK.sub(lambda link: posixpath.relpath(_on_site(_in_checkout(name, link[0])), folder), prose)
        for prose in pieces[::2]
    )
    markdown = re.sub(r"<!-- the names of (\S+) -->", lambda marker: _names(marker[1]), "".join(pieces))
    return re.sub("<!-- the tile instructions -->", lambda _: _instructions(), markdown)
