"""trace.html in headless Chromium."""

import os
import shutil

import pytest
import torch

import graphmech
from graphmech.tracing.pruning import graph_scores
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


PROMPT = "4 5 | 1 3 | 4 2 | 5 7 | 3 6 | 2 1 S 4 E 7 PATH 4"


@pytest.fixture(scope="module")
def step(learned_run):
    trace = learned_run.trace(PROMPT, against=PROMPT.replace("5 7", "2 7"))
    return trace, graphmech.explore(trace).html


@pytest.fixture
def first_example(page, demo_folder):
    page.goto((demo_folder / "traces" / "1" / "trace.html").as_uri())
    return page


def is_in_view(page, selector):
    box, size = page.locator(selector).first.bounding_box(), page.viewport_size
    across = box["x"] >= 0 and box["x"] + box["width"] <= size["width"]
    return across and box["y"] >= 0 and box["y"] + box["height"] <= size["height"]


def test_it_opens_on_the_causal_circuit(page, step):
    trace, html = step
    why, circuit = trace.explanation, trace.explanation.circuit()
    page.set_content(html)
    assert page.locator("#circuit").is_visible() and not page.locator("#trace").is_visible()
    assert page.locator("#circuit .site").count() == 16
    for kind, name in (("query", "query"), ("key", "by-key"), ("value", "value")):
        assert page.locator(f"#circuit .wire.{name}").count() == sum(
            link.enters == kind for link in circuit.links
        )
    assert page.locator("#pair mark").all_inner_texts() == ["5", "2"]
    shown = sorted(map(float, page.locator("#map .cell text").all_text_contents()))
    rounded = why.effects.double().round(decimals=2)
    assert shown == pytest.approx(sorted(rounded[rounded.abs() >= 0.05].tolist()))
    assert page.locator("#ranking tr").first.inner_text().split()[0] in ("4→5", "5→7")
    assert page.locator(
        "#heads tr"
    ).count() == 1 + 10 and "from an edge's target to its source" in page.inner_text("#heads")

    number, site = next((n, site) for n, site in enumerate(circuit.sites) if site.head is None)
    page.locator("#circuit .site").nth(number).click()
    layer, feature, _ = circuit.features(site).features[0]
    assert why.describe(site) in page.inner_text("#card h3")
    assert trace.cards[layer][feature].top[0][1] in page.inner_text("#card")
    page.click("[data-view=trace]")
    assert page.locator("#trace").is_visible() and not page.locator("#circuit").is_visible()


def test_slide_hover_and_click(page, step):
    trace, html = step
    page.set_content(html)
    page.click("[data-view=trace]")
    shown, counts = page.locator("#trace .node:not(.hidden)"), []
    for value in (page.get_attribute("#threshold", "min"), "0.8"):
        page.fill("#threshold", value)
        counts.append(shown.count())
        kept = torch.zeros(len(trace.graph.nodes), dtype=torch.bool)
        kept[shown.evaluate_all("all => all.map(one => Number(one.dataset.node))")] = True
        said = float(page.inner_text("#shown").split()[-1].rstrip("."))
        assert said == pytest.approx(graph_scores(trace.graph, kept).replacement, abs=0.006)
    assert counts[0] < counts[1] and said < trace.scores.replacement - 0.01

    page.locator("#trace .column").nth(1 + 3 * 4).hover(position={"x": 3, "y": 3})
    assert page.locator("#graph .edge.lit").get_attribute("data-edge") == "4"
    page.mouse.move(0, 0)
    page.locator('#graph .edge[data-edge="2"]').focus()
    lit = page.locator("#trace .column").evaluate_all(
        "all => all.flatMap((one, n) => one.matches('.lit') ? [n] : [])"
    )
    assert lit == [7, 8, 9]

    node = next(iter(trace.top_features(1)))
    page.click(f'[data-node="{node}"]')
    assert page.inner_text("#card h3") == trace.describe(node)
    assert trace.card(node).top[0][1] in page.inner_text("#card")
    strongest = int(trace.graph.incoming(node).abs().argmax())
    assert (
        page.locator("#card .inputs button").first.inner_text().lower()
        == trace.describe(strongest).lower()
    )
    assert page.locator("#summary .box").count() == len(trace.summary().boxes)


def test_an_output_is_labelled_and_shows_a_few_inputs_and_then_more(first_example):
    page = first_example
    page.click("[data-view=trace]")
    assert page.locator(".logit-label").count() == page.locator(".node.logit").count() > 0
    before = page.locator("#trace .node:not(.hidden)").count()
    page.locator(".node.logit").first.click()
    assert (
        page.locator("#trace .link.touching").count()
        == page.locator("#card .inputs tr").count()
        == 5
    )
    assert page.locator("#trace .node:not(.hidden)").count() <= before + 5
    page.click("#card .more")
    assert page.locator("#trace .link.touching").count() == 10


def test_no_card_denies_an_edge_that_crosses_positions(first_example):
    first_example.click("[data-view=trace]")
    found = first_example.evaluate(
        """() => trace.nodes.map((node) => {
          node.element.dispatchEvent(new MouseEvent("click", { bubbles: true }));
          const places = [...card.querySelectorAll(".inputs .quiet, .outputs .quiet")];
          const crosses = places.some((cell) => !cell.textContent.endsWith(`(${node.position})`));
          return [crosses, card.textContent.includes("None of")];
        })"""
    )
    assert [True, True] not in found and [True, False] in found and [False, True] in found


@pytest.mark.parametrize(("width", "height"), [(1280, 720), (800, 600), (390, 800)])
def test_the_card_is_in_view_and_the_page_fits(first_example, width, height):
    page = first_example
    page.set_viewport_size({"width": width, "height": height})
    for view, item in (("circuit", ".site"), ("trace", ".node.feature:not(.hidden)")):
        page.click(f"[data-view={view}]")
        page.locator(item).first.click(force=True)
        assert is_in_view(page, "#card") and is_in_view(page, "#card h3")
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        page.keyboard.press("Escape")


def test_the_way_from_the_report_and_back(page, demo_folder):
    page.goto((demo_folder / "report.html").as_uri())
    assert page.locator(".verdict h2").all_inner_texts() == [
        "Did the model learn the task?",
        "Does it read the edges, or recall the world?",
        "How does it do it?",
        "Can the traces be trusted?",
    ]
    assert page.locator(".warning").count() == 0 and page.locator(".verdict.good").count() >= 2
    page.click("nav >> text=Examples")
    page.locator("text=Explore this step").last.click()
    assert page.title().startswith("Why ")
    page.click("[data-view=trace]")
    page.reload()
    assert page.locator("#trace").is_visible()
    page.fill("#threshold", "0.75")
    page.click("#back")
    assert page.url == (demo_folder / "report.html").as_uri() + "#example-3"
    assert is_in_view(page, "#example-3")
    page.go_back()
    assert page.text_content("#shown").startswith(f"{float(page.input_value('#threshold')):.2f}:")


def test_everything_is_within_a_few_keys(first_example):
    page, stops = first_example, []

    def focused(selector):
        return page.evaluate("(selector) => document.activeElement.matches(selector)", selector)

    for view, item in (("circuit", ".site"), ("trace", ".node")):
        page.click(f"[data-view={view}]")
        stops = []
        while not focused("#all-edges"):
            page.keyboard.press("Tab")
            stops.append(next((kind for kind in (item, ".edge") if focused(kind)), None))
            assert len(stops) <= 8
        assert [stop for stop in stops if stop] == [item, ".edge"]
        for kind, key in ((item, "ArrowDown"), (".edge", "ArrowRight")):
            start = page.locator(f"{kind}[tabindex='0']").element_handle()
            start.focus()
            page.keyboard.press(key)
            name = page.evaluate("document.activeElement.getAttribute('aria-label')")
            assert focused(kind) and not start.evaluate("one => one === document.activeElement")
            page.keyboard.press("Space")
            assert page.inner_text("#card h3").lower() == name.lower()
            page.keyboard.press("Escape")
            assert focused(kind) and page.locator("#card").is_hidden()


def test_a_click_beside_a_small_node_finds_it(first_example):
    page = first_example
    page.click("[data-view=trace]")
    box = page.locator(".node.embedding").nth(20).bounding_box()
    page.mouse.click(box["x"] + box["width"] / 2, box["y"] - 10)
    assert page.locator(".node.selected").count() == 1


def test_a_wrong_answer_opens_at_its_marked_slip(page, smoke_run):
    page.goto((smoke_run.path / "traces" / "2" / "trace.html").as_uri())
    assert page.locator(".answer .slip.traced").count() == 1
    assert "which is the first wrong step" in page.inner_text("#step")
    assert page.locator("#graph .step.unlisted").count() >= 1


def test_it_shows_inline_in_a_notebook(page, smoke_run):
    page.set_content(graphmech.explore(smoke_run.trace("4 5 | 5 7 S 4 E 7 PATH 4"))._repr_html_())
    frame = page.frame_locator("iframe")
    frame.locator("#graph").wait_for()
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
    assert page.evaluate("[window.hit, document.scripts.length]") == [None, 1]
