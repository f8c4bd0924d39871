"""Opens the explorer's page, trace.html, in headless Chromium, and uses it as a reader would."""

import re
from itertools import combinations

import pytest
import torch

import graphmech
from graphmech.explorer.circuit_scene import circuit_scene
from graphmech.tracing.pruning import graph_scores
from tests.report.layout import font_size, is_in_view, scrolls_sideways, set_in_a_wide_typeface
from tests.support import BACKBONE_ONLY, QUICK

PROMPT = "4 5 | 1 3 | 4 2 | 5 7 | 3 6 | 2 1 S 4 E 7 PATH 4"


@pytest.fixture(scope="module")
def step(learned_run):
    """Returns a trace of `PROMPT`, and its page's HTML."""
    trace = learned_run.trace(PROMPT, against=PROMPT.replace("5 7", "2 7"))
    return trace, graphmech.explore(trace).html


@pytest.fixture
def first_example(page, demo_folder):
    """Returns the browser's page, opened at the first example of the demo's report."""
    page.goto((demo_folder / "traces" / "1" / "trace.html").as_uri())
    set_in_a_wide_typeface(page)
    return page


def test_the_causal_circuit(page, step):
    trace, html = step
    why = trace.explanation
    circuit = why.circuit()
    page.set_content(html)
    page.click("[data-view=circuit]")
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
    shown = page.locator("#trace .node:not(.hidden)")
    counts = []
    for value in (page.get_attribute("#threshold", "min"), "0.8"):
        page.fill("#threshold", value)
        counts.append(shown.count())
        kept = torch.zeros(len(trace.graph.nodes), dtype=torch.bool)
        kept[shown.evaluate_all("nodes => nodes.map(node => Number(node.dataset.node))")] = True
        shown_score = float(page.inner_text("#shown").split()[-1].rstrip("."))
        assert shown_score == pytest.approx(graph_scores(trace.graph, kept).replacement, abs=0.006)
    assert counts[0] < counts[1] and shown_score < trace.scores.replacement - 0.01

    page.locator("#trace .column").nth(1 + 3 * 4).hover(position={"x": 3, "y": 3})
    assert page.locator("#graph .edge.lit").get_attribute("data-edge") == "4"
    page.mouse.move(0, 0)
    page.locator('#graph .edge[data-edge="2"]').focus()
    lit = page.locator("#trace .column").evaluate_all(
        "columns => columns.flatMap((column, index) => column.matches('.lit') ? [index] : [])"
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
    # For each node's card: whether it lists a link to another position, and whether it denies any.
    cards = first_example.evaluate(
        """() => trace.nodes.map((node) => {
          node.element.dispatchEvent(new MouseEvent("click", { bubbles: true }));
          const places = [...card.querySelectorAll(".inputs .quiet, .outputs .quiet")];
          const crosses = places.some((cell) => !cell.textContent.endsWith(`(${node.position})`));
          return [crosses, card.textContent.includes("None of")];
        })"""
    )
    assert [True, True] not in cards and [True, False] in cards and [False, True] in cards


@pytest.mark.parametrize(
    ("width", "height"),
    [
        (1280, 720),
        pytest.param(800, 600, marks=pytest.mark.slow),
        pytest.param(390, 800, marks=pytest.mark.slow),
    ],
)
def test_the_card_is_in_view_and_the_page_fits(first_example, width, height):
    page = first_example
    page.set_viewport_size({"width": width, "height": height})
    for view, item in (("circuit", ".site"), ("trace", ".node.feature:not(.hidden)")):
        page.click(f"[data-view={view}]")
        page.locator(item).first.click(force=True)
        assert is_in_view(page, "#card") and is_in_view(page, "#card h3")
        assert not scrolls_sideways(page)
        page.keyboard.press("Escape")


def test_the_way_from_the_report_and_back(page, demo_folder):
    page.goto((demo_folder / "report.html").as_uri())
    assert page.locator(".verdict h2").all_inner_texts() == [
        "Did the model learn the task? Yes.",
        "Does it read the edges, or recall the world?",
        "Where does it fail?",
        "How does it do it?",
        "Can the traces be trusted? No.",
    ]
    assert page.locator(".warning").count() == 0 and page.locator(".verdict.good").count() >= 2
    page.click("nav >> text=Examples")
    page.locator("text=Explore this step").last.click()
    assert page.title().startswith("Why ") and page.title().endswith("· run · graphmech")
    page.click("[data-view=trace]")
    page.reload()
    assert page.locator("#trace").is_visible()
    page.fill("#threshold", "0.75")
    page.click("#back")
    assert page.url == (demo_folder / "report.html").as_uri() + "#example-5"
    assert is_in_view(page, "#example-5")
    page.go_back()
    assert page.text_content("#shown").startswith(f"{float(page.input_value('#threshold')):.2f}:")


def test_everything_is_within_a_few_keys(first_example):
    page = first_example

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
            assert focused(kind) and not start.evaluate("item => item === document.activeElement")
            page.keyboard.press("Space")
            assert page.inner_text("#card h3").lower() == name.lower()
            page.keyboard.press("Escape")
            assert focused(kind) and page.locator("#card").is_hidden()


def test_a_click_beside_a_small_node_finds_it(first_example):
    page = first_example
    page.click("[data-view=trace]")
    node = page.locator(".node.embedding").nth(20)
    node.evaluate("node => node.scrollIntoView({ block: 'center' })")
    box = node.bounding_box()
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


def test_it_opens_on_the_rules_beside_the_real_heads(page, step, learned_run):
    page.set_content(step[1])
    assert page.locator("#lines li").count() == 4
    assert sorted(page.locator("#graph .vertex.held").all_text_contents()) == ["2", "5"]
    assert "successors holds 2, 5" in page.inner_text("#holds")
    read = page.locator("#graph .edge.read").evaluate_all(
        "edges => edges.map(edge => edge.dataset.edge)"
    )
    assert sorted(read) == ["0", "2"]
    heights = page.locator("#strip .attention-bar").evaluate_all(
        "bars => bars.map(bar => parseFloat(bar.style.height))"
    )
    heads = learned_run.program().rules[0].heads
    activations = learned_run.activations(PROMPT)
    real = sum(activations[f"pattern.{layer}.{head}"][-1] for layer, head in heads) / len(heads)
    assert heights == pytest.approx((100 * real).tolist(), abs=2.1)
    assert (
        page.locator("#strip > span", has_text=re.compile("^S$")).get_attribute("data-edge") is None
    )
    page.keyboard.press("ArrowDown")  # with nothing in focus at first
    assert "via holds 5" in page.inner_text("#holds")


def test_a_wrong_answer_opens_at_its_fault_with_a_circuit(page, demo_folder):
    page.set_viewport_size({"width": 1280, "height": 720})
    pages = (file.read_text("utf-8") for file in sorted(demo_folder.glob("traces/*/trace.html")))
    wrong = [html for html in pages if "which is wrong" in html]
    assert wrong and not any("No causal circuit" in html for html in wrong)
    page.set_content(wrong[0])
    assert "mends this step" in page.inner_text("#mending")
    page.click("[data-view=trace]")
    for column in page.locator("#trace .astray").all():
        assert 0 <= column.bounding_box()["x"] < 1280


def test_a_report_opens_with_the_task_and_reads_on_a_phone(page, demo_folder, learned_run):
    page.set_viewport_size({"width": 375, "height": 700})
    page.goto((demo_folder / "report.html").as_uri())
    prompt, answer = page.locator("#task code").all_inner_texts()
    assert learned_run.answer(prompt).text == answer
    assert page.locator(".verdict .brief").all_inner_texts() == ["Yes.", "", "", "", "No."]
    page.click("nav a[href='#accuracy']")
    sentence = page.locator("#accuracy-metrics td.text").first
    assert sentence.bounding_box()["width"] > 13.5 * font_size(sentence)  # several words a line
    page.click("#examples summary")
    page.locator("#examples a").last.click()
    page.go_back()
    assert is_in_view(page, "#example-5")


def test_a_query_of_one_token_lights_with_no_edge(page, tmp_path):
    words = ("task=substructure", "train.steps=2", "callbacks=none", f"out={tmp_path}")
    trace = graphmech.run_job(*BACKBONE_ONLY, *words).trace("1 2 | 1 3 | 2 3 T")
    page.set_content(graphmech.explore(trace).html)
    page.click("[data-view=trace]")
    page.locator('#graph .edge[data-edge="2"]').focus()
    lit = page.locator("#trace .column.lit").evaluate_all(
        "columns => columns.map(column => column.dataset.position)"
    )
    assert lit == ["7", "8"] and page.locator("#trace .logit.lit").count() == 0


def test_no_site_covers_another(page, learned_run):
    why = learned_run.explain(PROMPT)
    page.set_content(circuit_scene(why, why.circuit(80)).svg("circuit", ""))
    boxes = [site.bounding_box() for site in page.locator(".site path").all()]
    assert len(boxes) == 80
    for a, b in combinations(boxes, 2):
        assert abs(a["x"] - b["x"]) >= a["width"] - 0.5 or abs(a["y"] - b["y"]) >= a["height"] - 0.5


def test_the_middle_of_every_arrow_lights_that_edge(first_example):
    page = first_example
    page.click("[data-view=circuit]")
    middles = page.locator("#graph .edge").evaluate_all(
        """edges => edges.map((edge) => {
          const shaft = edge.firstChild, middle = shaft.getPointAtLength(shaft.getTotalLength() / 2);
          const { x, y } = middle.matrixTransform(shaft.getScreenCTM());
          return [edge.dataset.edge, x, y];
        })"""
    )
    assert len(middles) == 29
    notes = set()
    for edge, x, y in middles:
        page.mouse.move(x, y)
        assert page.locator("#graph .edge.lit").get_attribute("data-edge") == edge
        notes.add(
            (page.locator("#circuit .lit").count() > 0, "left out" in page.inner_text("#left-out"))
        )
    assert notes == {(True, False), (False, True)}


def test_a_card_leaves_the_graph_free_and_keeps_its_place(first_example):
    page = first_example
    page.set_viewport_size({"width": 1280, "height": 720})
    page.click("[data-view=trace]")
    assert font_size(page.locator("#trace .token text").first) >= 11
    page.fill("#threshold", page.get_attribute("#threshold", "min"))
    assert page.locator("#trace :is(.feature, .error):not(.hidden)").count() > 0
    page.locator(".node.logit").first.click()
    graph, card = (page.locator(name).bounding_box() for name in ("#graph", "#card"))
    assert graph["y"] + graph["height"] <= card["y"]
    page.click("#card .more")
    page.click("#card .more")
    assert page.evaluate("card.scrollTop") > 0
    page.locator("#card .inputs button").last.click()
    assert page.evaluate("card.scrollTop") == 0
    page.click("[data-view=circuit]")
    page.locator(".site", has_text=re.compile(r"^\d")).first.click()
    assert "In this prompt it looks at" in page.inner_text("#card")


def test_a_heads_card_names_the_edges_that_it_looks_at(page, step):
    trace, html = step
    page.set_content(html)
    page.click("[data-view=circuit]")
    sites = trace.explanation.circuit().sites
    named = 0
    for number, site in enumerate(sites):
        if site.head is None or site.position < len(trace.tokens) - 1:
            continue
        page.locator("#circuit .site").nth(number).dispatch_event("click")
        weights = trace.patterns[site.layer, site.head, site.position]
        for index, edge in enumerate(PROMPT.split(" S")[0].split(" | ")[:-1]):
            weight = float(weights[1 + 3 * index : 4 + 3 * index].sum())
            if weight > 0.1:
                named += 1
                assert f"the edge {edge.replace(' ', '→')} by {weight:.2f}" in page.inner_text(
                    "#card"
                )
    assert named


def test_the_token_stays_when_the_rule_or_the_tab_changes(page, learned_run):
    prompt = "4 5 | 4 2 | 5 3 | 5 1 | 3 6 | 6 7 S 4 E 7 PATH 4 5 3"
    page.set_content(graphmech.explore(learned_run.next_token(prompt)).html)
    assert page.inner_text("#strip .query").strip() == "3"
    page.keyboard.press("ArrowLeft")
    for line in (1, 3, 2, 0):
        page.locator("#lines button").nth(line).click()
        # The third line applies only after PATH.
        assert page.inner_text("#strip .query").strip() == ("PATH" if line == 2 else "5")
    page.click("[data-view=circuit]")
    page.click("[data-view=program]")
    assert "keeps 5→3, 5→1. Then successors holds 1, 3." in page.inner_text("#holds")
    assert "is the last node of the answer" in page.inner_text(".terms:visible")


def test_it_opens_at_a_line_that_has_run(page, learned_run):
    page.set_content(graphmech.explore(learned_run.next_token("4 5 | 4 2 | 5 7 S 4 E 7 PATH")).html)
    assert "After PATH" in page.inner_text("#lines [aria-pressed=true]")
    assert "has not run" not in page.inner_text("#holds")


def test_the_whole_trace_shows_on_a_laptop_and_a_phone_is_told_to_scroll(first_example):
    page = first_example
    page.set_viewport_size({"width": 1280, "height": 720})
    for view in ("circuit", "trace"):
        page.click(f"[data-view={view}]")
        for picture in page.locator(f"#{view}-view svg").all():
            box = picture.bounding_box()
            assert (
                box["x"] >= 0
                and box["x"] + box["width"] <= page.locator("aside").bounding_box()["x"]
            )
    assert page.locator(".overflowing").count() == 0
    page.set_viewport_size({"width": 390, "height": 720})
    page.click("[data-view=trace]")
    assert page.locator(".overflowing #trace").count() == 1


def test_the_browsers_own_shortcuts_are_left_to_it(first_example):
    page = first_example
    page.evaluate("addEventListener('keydown', event => { window.taken = event.defaultPrevented })")
    for view, item in (("program", "#lines button"), ("trace", ".node.logit"), ("trace", ".edge")):
        page.click(f"[data-view={view}]")
        page.locator(item).first.focus()
        key = "ArrowDown" if view == "program" else "ArrowLeft"
        for modifier in ("Alt+", "Control+", "Meta+", ""):
            page.keyboard.press(modifier + key)
            assert page.evaluate("taken") == (modifier == "")


def test_a_search_is_not_said_to_meet_a_start_that_it_cannot_reach(page):
    step = graphmech.load_demo("latent").next_token("1 2 | 2 5 | 3 4 S 1 E 4 PATH 1")
    page.set_content(graphmech.explore(step).html)
    page.click("[data-view=rounds]")
    page.locator("#round-buttons button").last.click()
    assert "A search has run out of nodes" in page.inner_text("#round-holds")
