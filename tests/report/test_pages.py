"""Reports in headless Chromium, and what they say of weak models."""

import re
import shutil

import pytest

import graphmech
from graphmech import GraphmechError
from tests.report.layout import ROUNDING, is_in_view, scrolls_sideways, set_in_a_wide_typeface
from tests.support import BACKBONE_ONLY, ROOT, command_here, mostly_slow

TINY = (*BACKBONE_ONLY, "train.steps=3", "callbacks=none", "analysis.pictures=true")


def opened(page, folder):
    """The page's text, once every section is open and has been seen to fit a phone and a laptop."""
    page.goto((folder / "report.html").as_uri())
    set_in_a_wide_typeface(page)
    for link in page.locator(".verdict a, nav a").all():
        link.click()
        assert page.locator(f"details[open]{link.get_attribute('href')}").count() == 1
    for width in (390, 1280):
        page.set_viewport_size({"width": width, "height": 720})
        assert not scrolls_sideways(page)
    assert page.locator(".wide").evaluate_all(
        "all => all.every(one => one.scrollWidth <= one.clientWidth)"
    )
    text = page.inner_text("body")
    assert not re.search(
        r"\b1 (nodes|pairs|jobs|traces|steps|examples)\b| [a-z]+\.[A-Z][a-z]+ [a-z]", text
    )
    return text


PHONE, LAPTOP = {"width": 390, "height": 800}, {"width": 1280, "height": 720}


@pytest.mark.parametrize("window", mostly_slow([PHONE, LAPTOP], PHONE))
def test_the_first_verdict_is_on_the_first_screen_and_back_returns_to_it(page, demo_folder, window):
    page.set_viewport_size(window)
    page.goto((demo_folder / "report.html").as_uri())
    set_in_a_wide_typeface(page)
    assert is_in_view(page, ".verdict")
    for link in page.locator(".verdict a").all()[::3]:
        link.scroll_into_view_if_needed()
        place = page.evaluate("scrollY")
        link.click()
        assert is_in_view(page, f"{link.get_attribute('href')}[open] summary")
        assert page.evaluate("scrollY") > place
        page.go_back()
        page.wait_for_function(f"Math.abs(scrollY - {place}) < {ROUNDING}", timeout=5000)


def test_on_a_phone_every_long_text_of_a_table_is_within_the_window(page, demo_folder):
    page.set_viewport_size(PHONE)
    page.goto((demo_folder / "report.html").as_uri())
    set_in_a_wide_typeface(page)
    page.evaluate("document.querySelectorAll('details').forEach((one) => (one.open = true))")
    cells = page.locator("td.text")
    assert "would be right" in " ".join(cells.all_inner_texts())
    right_edges = cells.evaluate_all("all => all.map((cell) => cell.getBoundingClientRect().right)")
    assert max(right_edges) <= PHONE["width"]


def test_a_run_opens_on_its_verdicts_and_program(page, demo_folder):
    page.goto((demo_folder / "report.html").as_uri())
    assert page.locator(".opening li:visible").count() == page.locator(".opening li").count() > 0
    # The program follows the verdicts at once, and all the evidence waits below it, folded away.
    assert page.locator(".verdict + .opening").count() == 1
    assert page.locator(".opening ~ .verdict").count() == 0
    assert page.locator("#examples img[alt*='circuit']").count() == 1
    assert page.locator(".verdict:visible").count() == 5
    assert page.locator("details ~ .verdict").count() == 0
    assert page.locator(":is(details[open], table, figure):visible").count() == 0
    text = opened(page, demo_folder)
    assert text.count("would be right") >= 6 and "Where it fails, by kind" in text
    picture = page.locator("#training img")
    full_width = picture.evaluate("image => image.naturalWidth")
    assert picture.bounding_box()["width"] < full_width
    picture.click()
    assert picture.bounding_box()["width"] == full_width


@pytest.mark.slow
def test_a_sweep_over_several_keys_with_failed_jobs(page, tmp_path):
    with pytest.raises(GraphmechError, match="4 of 8 jobs"):
        command_here(
            "-m", *TINY, "model.heads=5,2", "data.edge_drop=0.5,0.6", "seed=0,1", f"out={tmp_path}"
        )
    text = opened(page, tmp_path)
    assert text.count("does not split into") == 4
    # None of 30 answers is right, where the blind solver gets 10, 9, 5 and 2.
    assert "In 4 of 4 jobs, the model has not learned the task." in text
    assert "In 3 of those, the model is below chance." in text
    assert "In 1 of those, the model is at chance." in text
    page.click("#job-states a >> nth=0")
    assert page.title() == f"{tmp_path.name}/4 · graphmech"
    page.click("text=The report of this job's sweep")
    assert page.inner_text("h1") == "Sweep over model.heads, data.edge_drop, seed"


def test_an_evaluation_with_a_users_measurement_and_its_comparison(
    page, learned_run, tmp_path, monkeypatch
):
    monkeypatch.syspath_prepend(ROOT / "docs" / "examples")
    own = "+measurements.confidence._target_=confidence.Confidence"
    only = ("analysis.only=[accuracy,confidence]", "analysis.examples=50")
    graphmech.evaluate(learned_run, own, *only, "data.edge_drop=0.7", out=tmp_path / "sparser")
    text = opened(page, tmp_path / "sparser")
    assert "with data.edge_drop=0.7" in text.replace(f"{own} {' '.join(only)} ", "")
    assert "Is the model sure" in text and page.locator("#confidence img").count() == 1
    assert "your measurement" not in text


def test_two_programs_stand_side_by_side(page, learned_run, demo_folder, tmp_path, monkeypatch):
    monkeypatch.setattr("graphmech.api.crossing.MAX_TEST_EXAMPLES", 30)
    copy = shutil.copytree(demo_folder, tmp_path / ("a_name_with_no_place_to_break" * 3))
    graphmech.compare(learned_run, copy, out=tmp_path / "both")
    assert "searches forward from the current node. (2 jobs: " in opened(page, tmp_path / "both")
    assert page.locator(".verdict.bad h2").all_inner_texts() == ["Can the traces be trusted? No."]
    left, right = (one.bounding_box() for one in page.locator(".abreast > section").all())
    assert left["y"] == right["y"] and left["x"] + left["width"] <= right["x"]


@pytest.mark.parametrize("task", mostly_slow(["substructure", "attributed"], "attributed"))
def test_a_weak_model_gets_no_story(page, task, tmp_path):
    words = (
        "experiment=smoke",
        f"task={task}",
        "logger=csv",
        "callbacks=none",
        "analysis.pictures=false",
    )
    run = graphmech.run_job(*words, "analysis.program_examples=6", f"out={tmp_path}")
    text = opened(page, tmp_path)
    assert page.locator(".verdict:is(.good, .mixed, .bad)").count() == 1
    assert "reads them" not in text and "account for" not in text
    assert "because the model follows too few pairs to patch: 16 sites kept alone" in text
    assert "Patching finds no circuit." in text and "The step's circuit" not in text
    assert "undefined" not in " ".join(page.locator("table").all_inner_texts())
    for page_file in tmp_path.glob("traces/*/circuit.json"):
        assert "was searched for" in page_file.with_name("trace.html").read_text("utf-8")
    trace = run.trace(run.prompts(1)[0])
    cards = {node: trace.card(node) for node in trace.top_features(500)}
    weak = [
        node for node, card in cards.items() if card and (card.f1 or 0) <= (card.chance_f1 or 0)
    ]
    assert weak and not any(":" in trace.describe(node) for node in weak)


def test_a_sweep_gives_no_figures_of_a_program_that_was_not_found(
    page, learned_run, smoke_run, tmp_path
):
    graphmech.compare(learned_run, smoke_run, out=tmp_path)
    opened(page, tmp_path)
    _, found, not_found = page.locator("#program-metrics tr").all_inner_texts()
    assert f"{learned_run.metrics['program/said']:.3f}" in found
    assert smoke_run.metrics["program/said"] and not "".join(not_found.split("\t")[1:]).strip()
