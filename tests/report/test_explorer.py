"""trace.html in headless Chromium."""

import os
import shutil

import pytest

import graphmech
from tests.support import QUICK

BROWSER = next(
    filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None
)
pytestmark = pytest.mark.skipif(
    BROWSER is None and not os.environ.get("CI"), reason="needs Chromium"
)
FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
]


@pytest.fixture
def page():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=BROWSER, args=FLAGS)
        page = browser.new_context(
            offline=True, viewport={"width": 1500, "height": 1000}
        ).new_page()
        errors = []
        page.on("pageerror", errors.append)
        page.on("console", lambda message: message.type == "error" and errors.append(message.text))
        yield page
        browser.close()
    assert not errors


def test_slide_hover_and_click(page, smoke_run):
    edges = [(u, v) for u in range(10) for v in range(10) if u != v][:38]
    prompt = " | ".join(f"{u} {v}" for u, v in edges) + " S 4 E 7 PATH 4"
    trace = smoke_run.trace(prompt)
    assert len(trace.tokens) == 120
    page.set_content(graphmech.explore(trace).html)

    shown = page.locator("#circuit .node:not(.hidden)")
    counts = []
    for value in ("0.2", "0.9"):
        page.fill("#threshold", value)
        counts.append(shown.count())
    assert counts[0] < counts[1]

    page.locator("#circuit .column").nth(1 + 3 * 5).hover(position={"x": 3, "y": 3})
    assert page.locator("#graph .edge.lit").get_attribute("data-edge") == "5"
    page.mouse.move(0, 0)
    page.locator('#graph .edge[data-edge="7"]').dispatch_event("mouseenter")
    lit = page.locator("#circuit .column").evaluate_all(
        "all => all.flatMap((one, n) => one.matches('.lit') ? [n] : [])"
    )
    assert lit == [22, 23, 24]

    node = next(iter(trace.top_features(1)))
    page.click(f'[data-node="{node}"]')
    assert page.inner_text("#card h3") == trace.describe(node)
    assert trace.card(node).top[0][1] in page.inner_text("#card")
    strongest = int(trace.graph.incoming(node).abs().argmax())
    assert page.locator("#wiring button").first.inner_text() == trace.describe(strongest)
    assert "Strongest outputs" in page.inner_text("#wiring")
    assert page.locator("#attention tr").count() >= 4
    assert page.locator("#summary .box").count() == len(trace.summary().boxes)


def test_it_shows_inline_in_a_notebook(page, smoke_run):
    page.set_content(graphmech.explore(smoke_run.trace("4 5 | 5 7 S 4 E 7 PATH 4"))._repr_html_())
    frame = page.frame_locator("iframe")
    frame.locator("#circuit").wait_for()
    assert frame.locator("#graph .edge.evidence").count() == 2


def test_labels_stay_text(page, tmp_path):
    labels = [
        "</script><script>window.hit=1</script>",
        "<script>",
        "<img/src=x/onerror=hit=1>",
        "$\\frac$",
        "<!--",
    ]
    labels += list("abcd")
    (tmp_path / "graph.csv").write_text(
        "".join(f"{u},{v}\n" for u in labels for v in labels if u != v)
    )
    overrides = (f"graph.file={tmp_path / 'graph.csv'}", "train.steps=10", "transcoder.steps=10")
    run = graphmech.run_job(*QUICK, *overrides, f"out={tmp_path / 'run'}")
    out = graphmech.write_trace(
        run.trace("{0} {1} | {1} {2} | {3} {4} S {0} E {2}".format(*labels)), tmp_path
    )
    page.goto((out / "trace.html").as_uri())
    assert "<script>" in page.locator("#graph text").all_text_contents()
    assert labels[0] in page.inner_text("h1")
    assert page.evaluate("[window.hit, document.scripts.length, document.images.length]") == [
        None,
        2,
        0,
    ]
    page.goto((run.path / "report.html").as_uri())
    assert page.evaluate("[window.hit, document.scripts.length]") == [None, 0]
