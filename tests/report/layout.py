"""Measurements of a page that come out the same on every machine.

The pages use the reader's own fonts, so no test may compare the size of text with a number of
pixels. A test says what stands where, or gives sizes in the text's own size. Whether text fits its
space does depend on the typeface, so such a test calls `set_in_a_wide_typeface` first.
"""

from base64 import b64encode
from pathlib import Path

import matplotlib

_FONT_FOLDER = Path(matplotlib.get_data_path()) / "fonts" / "ttf"
_FONT_FILES = {
    ("Test Sans", "normal"): "DejaVuSans.ttf",
    ("Test Sans", "bold"): "DejaVuSans-Bold.ttf",
    ("Test Mono", "normal"): "DejaVuSansMono.ttf",
    ("Test Mono", "bold"): "DejaVuSansMono-Bold.ttf",
}
_USE_THEM = """
body { font-family: "Test Sans" !important; }
code, pre, #strip button { font-family: "Test Mono" !important; }
"""
ROUNDING = 1
"""Text may begin at a fraction of a pixel, while a browser scrolls by whole ones."""


def set_in_a_wide_typeface(page):
    """Sets the open page in the DejaVu that matplotlib ships, in place of the machine's fonts."""
    rules = []
    for (family, weight), file in _FONT_FILES.items():
        content = b64encode((_FONT_FOLDER / file).read_bytes()).decode()
        source = f"url(data:font/ttf;base64,{content})"
        rules.append(
            f'@font-face {{font-family: "{family}"; font-weight: {weight}; src: {source}}}'
        )
    page.add_style_tag(content="\n".join([*rules, _USE_THEM]))
    loaded = page.evaluate("Promise.all([...document.fonts].map((font) => font.load()))")
    assert len(loaded) == len(_FONT_FILES)


def scrolls_sideways(page):
    """Says whether the page is wider than its window."""
    return page.evaluate("document.documentElement.scrollWidth") > page.viewport_size["width"]


def is_in_view(page, selector):
    """Says whether all of the first such element lies within the window."""
    box, window = page.locator(selector).first.bounding_box(), page.viewport_size
    starts_inside = min(box["x"], box["y"]) > -ROUNDING
    beyond_right = box["x"] + box["width"] - window["width"]
    beyond_bottom = box["y"] + box["height"] - window["height"]
    return starts_inside and max(beyond_right, beyond_bottom) < ROUNDING


def font_size(element):
    """Gives the size in pixels at which an element's text is drawn, after any scaling of its SVG."""
    return element.evaluate(
        """(element) => {
          const scale = element.getScreenCTM?.() ?? new DOMMatrix();
          return parseFloat(getComputedStyle(element).fontSize) * Math.hypot(scale.a, scale.b);
        }"""
    )
