"""Published examples in place of sampled ones."""

import json
import random
import shutil

import pytest

import graphmech
from graphmech import GraphmechError
from graphmech.launch.composing import compose
from graphmech.launch.data_files import with_data_files
from graphmech.launch.job import checked_setup
from graphmech.tasks import example_files
from graphmech.tasks.example_files import read_prompts
from graphmech.tasks.parsing import parse_prompt
from graphmech.tasks.pools import remarks_on
from tests.support import BACKBONE_ONLY, setup_of

PROMPT = "4 5 | 5 7 S 4 E 7 PATH"


def stars(count, seed=0):
    rng = random.Random(seed)
    for _ in range(count):
        centre, a, b, c, d = rng.sample(range(10, 40), 5)
        edges = rng.sample([[centre, a], [a, b], [centre, c], [c, d]], 4)
        yield {"edges": edges, "start": centre, "goal": b, "path": [centre, a, b]}


def as_line(one):
    edges = "|".join(f"{u},{v}" for u, v in one["edges"])
    return f"{edges}/{one['start']},{one['goal']}={','.join(map(str, one['path']))}\n"


def setup_with(*overrides, **files):
    words = [f"data.{key}={path}" for key, path in files.items()]
    return checked_setup(with_data_files(compose(["format=path_star", *words, *overrides])))


def texts(setup, split):
    return [setup.task.vocab.decode(one.tokens) for one in setup.source.examples(split, 10_000)]


@pytest.mark.parametrize(
    "write",
    [
        json.dumps,
        lambda all: json.dumps(all, indent=2),
        lambda all: "".join(f"{json.dumps(one)}\r\n" for one in all),
        lambda all: "\ufeff# stars\n\n" + "".join(as_line(one)[:-1] + " <end>\n" for one in all),
    ],
)
def test_every_form_of_a_file_gives_the_same_examples(write, tmp_path):
    (tmp_path / "a").write_text("".join(map(as_line, stars(200))))
    (tmp_path / "b").write_text(write(list(stars(200))), "utf-8")
    lines, other = (setup_with(train_file=tmp_path / name) for name in "ab")
    assert lines.task.graphs.labels == other.task.graphs.labels == tuple(map(str, range(10, 40)))
    splits = [texts(lines, split) for split in ("train", "val", "test")]
    assert splits == [texts(other, split) for split in ("train", "val", "test")]
    written = sorted(text.replace(" ", "").replace("<END>", "\n") for one in splits for text in one)
    assert written == sorted(map(as_line, stars(200)))


def test_wrong_answers_and_shared_graphs_are_counted(tmp_path):
    train, test = list(stars(100)), list(stars(20, seed=1))
    for one in train[:3]:
        del one["path"][1]
    train[3]["edges"].append([train[3]["start"], train[3]["goal"]])
    train[4]["start"] = train[4]["goal"]
    train[4]["goal"] = train[4]["path"][0]
    test += [one | {"edges": one["edges"][::-1]} for one in train[50:57]]
    for name, examples in (("train", train), ("test", test)):
        (tmp_path / name).write_text("".join(map(as_line, examples)))
    setup = setup_with(train_file=tmp_path / "train", test_file=tmp_path / "test")
    first, _, shared = remarks_on(setup.files, setup.seen)
    assert (
        "99 examples" in first and "wrong for their graph: 3; right, but not the best: 1." in first
    )
    assert first.endswith("exists: 1.") and "both files: 7, behind 7" in shared
    assert all(map(setup.task.is_right, setup.source.examples("train", 100)))
    assert (
        len(texts(setup, "test")) == 27
        and len(texts(setup, "train") + texts(setup, "val")) == 99 - 7
    )


def test_a_run_on_files_stands_alone(tmp_path):
    (tmp_path / "data").mkdir()
    (file := tmp_path / "data" / "stars.txt").write_text("".join(map(as_line, stars(300))))
    words = ("format=path_star", f"data.train_file={file}", "train.steps=20")
    run = graphmech.run_job(*BACKBONE_ONLY, *words, f"out={tmp_path / 'run'}")
    audit = graphmech.sample(*words, n=20).audit
    assert (
        audit.difficulty == {2: 1.0}
        and "300 examples are used" in (run.path / "report.html").read_text()
    )
    shutil.rmtree(tmp_path / "data")
    again = graphmech.evaluate(run, out=tmp_path / "again")
    assert again.metrics["accuracy/task"] == run.metrics["accuracy/task"] is not None
    assert again.prompts(3) == run.prompts(3)


def test_a_test_file_alone_is_halved(tmp_path):
    (tmp_path / "test").write_text("".join(map(as_line, stars(100))))
    setup = setup_with("graph=fresh", "graph.nodes=40", test_file=tmp_path / "test")
    fitted, judged = texts(setup, "val"), texts(setup, "test")
    assert len({*fitted, *judged}) == 100 and 35 < len(judged) < 65


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (f"{PROMPT} 4 5 7 <END> {PROMPT}", "line 1: .* one on each line"),
        (f"{PROMPT}\n{PROMPT} {PROMPT}", "line 2: .* one on each line"),
        ("4 5 | 5 32 S 4 E 7", "'32' in the prompt; the model knows only 10 node labels: 0 1 2"),
        ("4,5|5,32/4,32=", "'32' is none of the 10 node labels"),
        ('[{"edges": [[4, 5]], "start": 4}]', 'item 1: .*"goal"'),
        ('{"edges": ["45"], "start": 4, "goal": 5}', "a list of pairs"),
        ('{"edges": [[4, null]], "start": 4, "goal": 5}', "line 1: null is no node"),
        ('[{"prompt": "4 5 S 4 E 5"}', "item 2: no valid JSON"),
    ],
)
def test_a_bad_line_is_named(text, words, tmp_path):
    (tmp_path / "prompts").write_text(text)
    with pytest.raises(GraphmechError, match=words):
        read_prompts(setup_of().task, tmp_path / "prompts")


def test_a_number_names_one_node_however_it_is_written(tmp_path):
    task, floats = setup_of().task, '{"edges": [[4.0, 5], [5, 7e0]], "start": 4, "goal": 7.0}'
    assert parse_prompt(task, floats) == parse_prompt(task, PROMPT)
    (tmp_path / "mixed").write_text("4,5|5.0,7/4,7=4,5,7\n")
    with pytest.raises(GraphmechError, match=r"as both 5 and 5\.0"):
        setup_with(train_file=tmp_path / "mixed")


def test_spaces_are_optional_and_limits_hold(tmp_path, monkeypatch):
    task = setup_of().task
    assert parse_prompt(task, "<start>4 5|5 7 S4E7PATH") == parse_prompt(task, PROMPT)
    (tmp_path / "many").write_text("".join(map(as_line, stars(6))))
    monkeypatch.setattr(example_files, "MAX_EXAMPLES", 5)
    with pytest.raises(GraphmechError, match="holds more than 5 prompts; give 1 to 5"):
        setup_with(train_file=tmp_path / "many")


CHAIN = "{0} {1} | {1} {2} S {0} E {2} PATH {0} {1} {2}\n"


def chains(names, count=40):
    rng = random.Random(0)
    return [rng.sample(names, 3) for _ in range(count)]


def read_back(file):
    """The file's paths by their nodes' names, and how many given answers were wrong."""
    setup = checked_setup(with_data_files(compose([f"data.train_file={file}"])))
    stored, task = setup.files["train_file"], setup.task
    paths = (task.path_of(stored.example(task, row)) for row in range(len(stored.marks)))
    return [list(map(task.node_text, path)) for path in paths], stored.counts[0]


@pytest.mark.parametrize(
    ("names", "line"),
    [
        ([*"345678", "#0", "#1", "#2"], CHAIN),
        ([*"0123456789"], "\ufeff" + CHAIN),
        (
            [*"0123456789"],
            '{{"prompt": "{0} {1} | {1} {2} S {0} E {2}", "answer": [{0}, {1}, {2}]}}\n',
        ),
        ([*"ABCDEFGHS"], CHAIN.replace("{", '"{').replace("}", '}"')),
    ],
)
def test_no_example_is_lost_or_misnamed(names, line, tmp_path):
    text = "# a comment\n" + "".join(line.format(*one) for one in chains(names))
    (tmp_path / "file").write_text(text, "utf-8")
    assert read_back(tmp_path / "file") == (chains(names), 0)


def test_answers_are_checked_under_either_key_and_other_keys_are_named(tmp_path, monkeypatch):
    said = []
    monkeypatch.setattr(example_files.logger, "warning", lambda *words: said.append(words[-1]))
    records = (
        {"edges": [[a, b], [b, c]], "start": a, "goal": c, "answer": [c, b, a], "hops": 2}
        for a, b, c in chains(range(10))
    )
    (tmp_path / "file").write_text("\n".join(map(json.dumps, records)))
    assert read_back(tmp_path / "file")[1] == 40 and said == ["hops"]


def test_a_keyword_that_names_a_node_is_named(tmp_path):
    (tmp_path / "file").write_text("".join(CHAIN.format(*one) for one in chains([*"ABCDEFG"])))
    with pytest.raises(GraphmechError, match="E is a keyword of the format"):
        read_back(tmp_path / "file")


def test_what_sample_prints_is_a_data_file(tmp_path):
    setup, decode = setup_of(), setup_of().task.vocab.decode
    records = [{"prompt": decode(one.prompt)} for one in setup.source.examples("test", 100)]
    (tmp_path / "file").write_text("\n".join(map(json.dumps, records)))
    again = setup_with("format=default", train_file=tmp_path / "file")
    assert sum(len(pool.rows) for pool in again.source.pools.values()) == 100


def test_a_test_file_alone_brings_its_own_nodes(tmp_path):
    (tmp_path / "test").write_text("".join(map(as_line, stars(200))))
    assert setup_with(test_file=tmp_path / "test").task.graphs.size == 30


def test_a_format_file_may_be_in_utf_16(tmp_path):
    (tmp_path / "format").mkdir()
    (tmp_path / "format" / "mine.yaml").write_text('edge: "{source} → {target}"', "utf-16")
    assert "→" in setup_of("format=mine", config_dir=tmp_path).task.vocab.words
