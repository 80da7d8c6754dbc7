from pathlib import Path

from enzpy.library.catalogue import page

PAGE = Path(__file__).resolve().parents[2] / "docs" / "supported.md"


def test_the_list_of_supported_functions_is_current():
    text = PAGE.read_text(encoding="utf-8")
    assert text == page(text), "run `python -m enzpy.library.catalogue docs/supported.md`"
