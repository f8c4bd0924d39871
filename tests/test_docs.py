import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from matplotlib.image import imread

from graphmech import cli
from tests.support import ROOT

README, AFTERNOON = ROOT / "README.md", ROOT / "docs" / "first-afternoon.md"
MANUAL = sorted((ROOT / "docs").glob("*.md"))
PAGES = [README, ROOT / "CHANGELOG.md", *MANUAL, *sorted((ROOT / "experiments").rglob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)


def linked_files(page):
    links = re.findall(r"\]\((?!https?:)([^)#\s]+)", page.read_text("utf-8"))
    return {(page.parent / link).resolve() for link in links}


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", one.lower()).replace(" ", "-") for one in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_every_link_leads_somewhere(page):
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", page.read_text("utf-8")):
        file, _, anchor = link.partition("#")
        target = page.parent / file if file else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_the_help_names_a_few_presets_that_exist():
    text = yaml.safe_load((ROOT / "conf" / "config.yaml").read_text())["hydra"]["help"]["template"]
    named = re.findall(r"^(experiment|task|format|launcher)=(\w+)", text, re.MULTILINE)
    assert 5 < len(named) < 12
    assert all((ROOT / "conf" / group / f"{name}.yaml").exists() for group, name in named)


def test_the_readme_leads_to_every_page_of_the_manual():
    assert set(MANUAL) <= linked_files(README)


def test_every_figure_is_shown_on_some_page():
    figures = {*ROOT.glob("docs/figures/*"), *ROOT.glob("experiments/**/figures/*")}
    assert figures and figures <= set().union(*map(linked_files, PAGES))


def test_the_readme_opens_with_two_sentences_two_commands_and_one_picture():
    opening = README.read_text("utf-8").partition("\n## ")[0]
    prose, commands, rest = opening.split("```")
    assert len(re.findall(r"\.\s", prose)) == 2
    job, tests = (line for line in commands.splitlines()[1:] if not line.startswith("#"))
    assert job.endswith("/graphmech")
    for step in tests.split(" && ")[1:]:
        as_in_ci = step.removeprefix(".venv/bin/").removeprefix("pip install")
        assert as_in_ci in (ROOT / ".ci" / "run").read_text()
    [picture] = re.findall(r"^!\[.*\]\((.*)\)$", rest, re.M)
    height, width, _ = imread(ROOT / picture).shape
    assert height < width / 3


def test_the_readme_lists_the_theory_that_it_checks():
    theory = ROOT / "docs" / "examples" / "forward_thoughts.py"
    assert blocks(README, "python") == [theory.read_text("utf-8")]


def test_the_afternoons_program_says_what_is_worked_out_by_hand(demo_folder):
    [command] = (block for block in blocks(AFTERNOON, "sh") if block.startswith("python"))
    prompt = shlex.split(command)[-1]
    said = subprocess.check_output([sys.executable, demo_folder / "program.py", prompt], text=True)
    assert f"It prints `{said.strip()}`." in AFTERNOON.read_text("utf-8")


def type_commands(page, *beginnings):
    """Runs those of a page's commands that begin in one of these ways, in the page's order."""
    for line in "".join(blocks(page, "sh")).splitlines():
        if line.startswith(beginnings):
            program, *words = shlex.split(line, comments=True)
            if program == "cp":
                shutil.copy(*words)
            else:
                cli.run(words)


def assert_printed(shown, printed):
    """The words must be the same. The numbers may differ a little, as processors round otherwise."""
    pieces = re.split(r"(\d+(?:\.\d+)?)", " ".join(shown.split()))
    pattern = r"(\d+(?:\.\d+)?)".join(map(re.escape, pieces[::2]))
    found = re.search(pattern, " ".join(printed.split()))
    assert found, f"The page shows\n{shown}\nand the command printed\n{printed}"
    expected = pytest.approx([float(number) for number in pieces[1::2]], abs=0.02, rel=0.02)
    assert [float(number) for number in found.groups()] == expected


def outputs(page):
    """Returns the page's blocks of printed text, without its programs."""
    return [block for block in blocks(page, "text") if "def what_next" not in block]


@pytest.mark.slow
def test_the_readmes_wrong_theory_is_refuted_as_shown(unrendered, monkeypatch, tmp_path, capsys):
    shutil.copytree(ROOT / "docs" / "examples", tmp_path / "docs" / "examples")
    monkeypatch.chdir(tmp_path)
    type_commands(README, "graphmech demo latent", "graphmech check")
    [shown] = outputs(README)
    assert_printed(shown, capsys.readouterr().out)


@pytest.mark.slow
def test_the_afternoons_edits_get_the_verdicts_shown(unrendered, monkeypatch, tmp_path, capsys):
    monkeypatch.chdir(tmp_path)
    type_commands(AFTERNOON, "graphmech demo --out", "cp")
    copies = Path("simpler.py"), Path("wrong.py")
    for copy, line in zip(copies, blocks(AFTERNOON, "python"), strict=True):
        edited, count = re.subn(r"( +)kept = .*\n +kept = .*\n", rf"\1{line}", copy.read_text())
        assert count == 1
        copy.write_text(edited)
    type_commands(AFTERNOON, "graphmech check")
    printed = capsys.readouterr().out
    assert len(outputs(AFTERNOON)) == 3
    for shown in outputs(AFTERNOON):
        assert_printed(shown, printed)
