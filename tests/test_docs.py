"""The documentation runs as it is printed, and its links and its list of names are complete.

The Python blocks of a page are one script. It ends early at a block that imports an optional package which is missing.
"""

import importlib.util
import re
from pathlib import Path

import pytest
from reference import run_script

ROOT = Path(__file__).resolve().parent.parent
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
PYTHON_BLOCK = re.compile(r"^( *)```python\n(.*?)^\1```", re.MULTILINE | re.DOTALL)
OPTIONAL = re.compile(r"^\s*(?:import|from) .*?\b(cupy|dask|distributed|jax|numba|scipy|torch)\b", re.MULTILINE)


def as_script(text, is_installed=importlib.util.find_spec):
    """The script, each line at its line number in the page, and the packages for whose lack it ends early."""
    lines, missing = [], []
    for block in PYTHON_BLOCK.finditer(text):
        indent, code = block.groups()
        if missing := [name for name in OPTIONAL.findall(code) if not is_installed(name)]:
            break
        lines += [""] * (text.count("\n", 0, block.start(2)) - len(lines))
        lines += [line.removeprefix(indent) for line in code.splitlines()]
    return "".join(line + "\n" for line in lines), missing


@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```python" in page.read_text("utf-8")], ids=lambda page: page.name
)
def test_the_examples_run(page, tmp_path):
    script, missing = as_script(page.read_text("utf-8"))
    run_script(tmp_path, script)
    if missing:
        pytest.skip(f"the rest of the page needs {missing[0]}")


def test_blocks_keep_their_line_numbers_and_end_at_a_missing_package():
    page = "Text\n```python\na = 1\n```\n```python\nimport cupy\n```\n- Item\n  ```python\n  b = a\n  ```\n"
    assert as_script(page, lambda name: True) == ("\n\na = 1\n\n\nimport cupy\n\n\n\nb = a\n", [])
    assert as_script(page, lambda name: False) == ("\n\na = 1\n", ["cupy"])


def anchors(page):
    headings = re.findall(r"^#+ (.*)", PYTHON_BLOCK.sub("", page.read_text("utf-8")), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\(([\w./-]*\.md|(?=#))(?:#([\w-]+))?\)", page.read_text("utf-8")):
        target = page.parent / name if name else page
        assert target.exists() and (not anchor or anchor in anchors(target)), f"{name}#{anchor}"


@pytest.mark.parametrize("module", ["enzpy", "enzpy.cuda", "enzpy.rules", "enzpy.testing"])
def test_the_reference_has_every_public_name(module):
    text = (ROOT / "docs/api.md").read_text("utf-8")
    if module != "enzpy":
        (text,) = (line for line in text.splitlines() if line.startswith(f"| [`{module}`]"))
    assert [
        name for name in importlib.import_module(module).__all__ if not re.search(rf"`(enzpy\.)?{name}\b", text)
    ] == []
