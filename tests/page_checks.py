"""What every report must be like on a phone, in dark mode."""

from pathlib import Path


def readable(open_tab, path):
    """Open a page at 390 px, check that it is dark and that nothing is out of view or tiny, and return the tab."""
    tab = open_tab(Path(path).absolute().as_uri())
    tab.set_viewport_size({"width": 390, "height": 800})
    tab.emulate_media(color_scheme="dark")
    assert tab.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(22, 25, 31)"
    assert tab.evaluate("document.documentElement.scrollWidth") == 390
    assert tab.locator(".scrolls").evaluate_all("all => all.every(one => one.scrollWidth <= one.clientWidth + 1)")
    scales = tab.locator(".figure img").evaluate_all("all => all.map(one => one.clientWidth / one.naturalWidth)")
    assert all(scale > 0.85 for scale in scales)
    return tab
