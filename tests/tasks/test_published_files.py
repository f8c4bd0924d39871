"""Files as researchers publish them. The tests read each file in their own way, to compare."""

import json
import random
import re
import unicodedata
from dataclasses import replace
from itertools import product

import networkx as nx
import pytest
import torch
import transformers

import graphmech
from graphmech import GraphmechError
from graphmech.launch.composing import compose
from graphmech.launch.data_files import with_data_files
from graphmech.launch.job import checked_setup
from graphmech.patching.pairs import minimal_pairs
from graphmech.tasks.mistakes import explain_slip
from graphmech.tasks.parsing import parse_prompt
from tests.support import BACKBONE_ONLY, ROOT, setup_of, to_networkx

FILES = ROOT / "tests" / "data" / "published"
CHAIN = {"edges": [[4, 5], [5, 7], [4, 6]], "start": 4, "goal": 7, "path": [4, 5, 7]}


def setup_on(file, *overrides):
    return checked_setup(with_data_files(compose([f"data.train_file={file}", *overrides], FILES)))


def stored(setup):
    file = setup.files["train_file"]
    return [file.example(setup.task, row) for row in range(len(file.marks))]


def paths(setup):
    task = setup.task
    found = (task.plain.path_of(task.as_plain(example)) for example in stored(setup))
    return [[task.node_text(node) for node in path] for path in found]


def faults(setup):
    """How many answers were wrong, were not the best, and had no right one."""
    return setup.files["train_file"].counts.tolist()


def lines_of(name):
    return (FILES / name).read_text("utf-8").splitlines()


def written(folder, lines):
    texts = (line if isinstance(line, str) else json.dumps(line) for line in lines)
    (folder / "file").write_text("\n".join(texts), "utf-8")
    return folder / "file"


def chains(count=30):
    rng = random.Random(0)
    for _ in range(count):
        a, b, c, d = rng.sample(range(10), 4)
        yield {"edges": [[a, b], [b, c], [a, d]], "start": a, "goal": c, "path": [a, b, c]}


@pytest.mark.parametrize(
    ("name", "answer_of"),
    [
        ("goal_only", lambda line: line.split(":")[1].split(">")),
        ("next_step_only", lambda line: line.split(" P ")[1].split()),
        ("cells", lambda line: line.split("<PATH_START>")[1].split()[:-1]),
    ],
)
def test_a_file_in_its_own_format_is_read_token_for_token(name, answer_of):
    setup, lines = setup_on(FILES / f"{name}.txt", f"format={name}"), lines_of(f"{name}.txt")
    assert paths(setup) == list(map(answer_of, lines))
    assert faults(setup) == [0, 0, 0]
    for example, line in zip(stored(setup), lines, strict=True):
        text = setup.task.vocab.decode(example.tokens).removesuffix("<END>")
        assert re.sub(r'[" ]', "", text) == line.replace(" ", "")


@pytest.mark.parametrize("name", ["goal_only", "cells"])
def test_a_job_runs_on_it_and_opens_again(name, tmp_path):
    words = (f"format={name}", f"data.train_file={FILES / name}.txt", "train.steps=2")
    graphmech.run_job(*BACKBONE_ONLY, *words, f"out={tmp_path}", config_dir=FILES)
    run = graphmech.load_run(tmp_path)
    assert run.metrics["accuracy/examples"] > 0 and run.task.graphs.directed == (name != "cells")
    assert run.task.is_right(stored(run.setup)[0])


def test_a_lower_case_s_is_a_node():
    setup = setup_on(FILES / "lower_case_s.txt")
    assert paths(setup) == [line.split("PATH")[1].split() for line in lines_of("lower_case_s.txt")]
    assert faults(setup) == [0, 0, 0]


def test_keywords_in_lower_case_are_still_keywords(tmp_path):
    line = "{0} {1} | {1} {2} s {0} e {2} path {0} {1} {2} <end>"
    setup = setup_on(written(tmp_path, (line.format(*one["path"]) for one in chains())))
    assert paths(setup) == [list(map(str, one["path"])) for one in chains()]


def test_a_separator_after_the_last_step_makes_no_answer_wrong(tmp_path):
    line = "{0},{1}|{1},{2}/{0},{2}={0},{1},{2},"
    file = written(tmp_path, (line.format(*one["path"]) for one in chains()))
    assert faults(setup_on(file, "format=path_star")) == [0, 0, 0]


def test_a_path_counts_before_a_sentence():
    setup = setup_on(FILES / "sentence_answers.json")
    records = json.loads((FILES / "sentence_answers.json").read_text("utf-8"))
    assert paths(setup) == [list(map(str, record["path"])) for record in records]
    assert all(map(str.isdecimal, setup.task.graphs.labels)) and faults(setup) == [0, 0, 0]


def test_edges_may_be_the_text_of_a_list():
    setup = setup_on(FILES / "edges_as_text.jsonl")
    for path, line in zip(paths(setup), lines_of("edges_as_text.jsonl"), strict=True):
        record = json.loads(line)
        graph = nx.DiGraph(re.findall(r"\((\d+), (\d+)\)", record["edges"]))
        assert path == nx.shortest_path(graph, str(record["start"]), str(record["goal"]))


def test_a_padded_name_loses_no_example():
    setup = setup_on(FILES / "padded_name.jsonl")
    assert paths(setup) == [json.loads(line)["path"] for line in lines_of("padded_name.jsonl")]
    assert faults(setup) == [0, 0, 0]


@pytest.mark.parametrize(
    "line",
    [
        '{{"edges": [["{0}", "{twin}"], ["{1}", "{2}"]], "start": "{0}", "goal": "{2}"}}',
        "{0} {twin} | {1} {2} S {0} E {2} PATH {0} {twin} {2}",
    ],
)
def test_nor_does_a_decomposed_accent(line, tmp_path):
    names = [[f"café{node}" for node in one["path"]] for one in chains()]
    lines = (line.format(*path, twin=unicodedata.normalize("NFD", path[1])) for path in names)
    setup = setup_on(written(tmp_path, lines))
    assert paths(setup) == names and faults(setup) == [0, 0, 0]


@pytest.mark.parametrize(
    "change",
    [
        lambda one: {"answer": "Ada is a blip.", "path": None},
        lambda one: {"answer": f'It is {one["goal"]}, "I think', "path": None},
        lambda one: {"answer": True},
        lambda one: {"path": str(one["path"]), "edges": json.dumps(one["edges"])},
        lambda one: {"path": " ".join(map(str, one["path"]))},
        lambda one: {"start": f" {one['start']} "},
    ],
)
def test_other_ways_to_write_a_record_bring_no_nodes_and_lose_nothing(change, tmp_path):
    setup = setup_on(written(tmp_path, (one | change(one) for one in chains())))
    assert paths(setup) == [list(map(str, one["path"])) for one in chains()]
    assert setup.task.graphs.labels == tuple("0123456789") and faults(setup) == [0, 0, 0]


@pytest.mark.parametrize(
    ("record", "words"),
    [
        (CHAIN | {"edges": "4 5 | 5 7"}, '"edges" is "4 5 . 5 7"; write a list of pairs'),
        (CHAIN | {"edges": [[4, 5, 0.5]]}, r'"edges" holds \[4, 5, 0.5\]'),
        ({"edges": [[4, 5]], "from": 4, "goal": 5}, 'lacks "start", and has edges, from, goal'),
        (CHAIN | {"goal": " "}, '" " is no node'),
    ],
)
def test_a_faulty_record_is_told_its_own_fault(record, words, tmp_path):
    with pytest.raises(GraphmechError, match=words):
        setup_on(written(tmp_path, [record]))


def test_a_cell_is_one_node_however_it_is_written():
    task = setup_on(FILES / "cells.txt", "format=cells").task
    line = lines_of("cells.txt")[0].removesuffix("<PATH_END>")
    expected = parse_prompt(task, line)
    assert parse_prompt(task, line.replace(",", ", ")) == expected
    assert parse_prompt(task, line.replace(" ", "")) == expected
    cells = [json.loads(f"[{cell}]") for cell in re.findall(r"\((.*?)\)", line)]
    edges = list(zip(cells[:16:2], cells[1:16:2], strict=True))
    record = {"edges": edges, "start": cells[16], "goal": cells[17], "path": cells[18:]}
    assert parse_prompt(task, json.dumps(record)) == expected


def test_brackets_of_a_format_make_no_cell():
    task = setup_of('format.edge="( {source} , {target} )"').task
    assert parse_prompt(task, "(4,5)|(5,7) S 4 E 7").graph.edges == ((4, 5), (5, 7))


def test_what_the_user_chose_is_kept_and_a_few_slips_change_nothing(tmp_path):
    assert faults(setup_on(FILES / "cells.txt", "format=cells", "graph.directed=false"))[0] == 0
    steps = setup_on(FILES / "next_step_only.txt", "format=next_step_only", "task=path")
    assert faults(steps) == [40, 0, 0]
    records = list(chains())
    records[0]["edges"][0].reverse()
    slipped = setup_on(written(tmp_path, records))
    assert slipped.task.graphs.directed and faults(slipped) == [0, 0, 1]


def test_edges_that_all_point_the_wrong_way_are_asked_about(tmp_path):
    records = [one | {"edges": [edge[::-1] for edge in one["edges"]]} for one in chains()]
    with pytest.raises(GraphmechError, match=r"swap .* or set graph\.directed=false"):
        setup_on(written(tmp_path, records))


@pytest.mark.parametrize("name", ["goal_only.txt", "sentence_answers.json"])
def test_a_path_with_no_scratchpad_is_right_and_is_given_one(name):
    own_format = ["format=goal_only"] if name == "goal_only.txt" else []
    setup = setup_on(FILES / name, *own_format, "task.scratchpad=backward")
    assert faults(setup) == [0, 0, 0]
    assert paths(setup) == paths(setup_on(FILES / name, *own_format))
    for example in stored(setup):
        notes, goal = setup.task.split_at_then(example)[0], example.query.nodes[1]
        assert set(notes) == {goal} | nx.ancestors(to_networkx(example.graph), goal)


def test_a_wrong_path_with_no_scratchpad_is_still_wrong(tmp_path):
    records = [one | {"path": one["path"][::2]} for one in chains()]
    assert faults(setup_on(written(tmp_path, records), "task.scratchpad=backward")) == [30, 0, 0]


@pytest.mark.parametrize("graph", ["fresh_tree", "fresh", "search"])
def test_a_prompt_with_no_start_is_only_ever_about_the_root(graph):
    setup = setup_of("format=goal_only", f"graph={graph}", config_dir=FILES)
    task, examples = setup.task, setup.source.examples("test", 20)
    pairs = minimal_pairs(task, examples, 10).pairs
    for example in examples + [pair.second.example for pair in pairs]:
        listed, (start, goal) = to_networkx(example.graph), example.query.nodes
        assert [node for node in nx.ancestors(listed, goal) if not listed.in_degree(node)] == [
            start
        ]
        assert parse_prompt(task, task.vocab.decode(example.prompt)).query == example.query


@pytest.mark.parametrize(
    ("prompt", "words"),
    [("1>3,2>3|3:", "2 lead to 3"), (json.dumps(CHAIN | {"start": 5}), "means the root 4")],
)
def test_a_start_that_the_prompt_cannot_imply_is_refused(prompt, words):
    task = setup_of("format=goal_only", "graph=fresh_tree", config_dir=FILES).task
    with pytest.raises(GraphmechError, match=words):
        parse_prompt(task, prompt)


@pytest.mark.parametrize(("directed", "repeats_start"), list(product([True, False], repeat=2)))
def test_a_next_step_is_graded_as_networkx_would(directed, repeats_start):
    keys = (f"graph.directed={directed}", f"task.repeats_start={repeats_start}")
    setup = setup_of("task=next_step", "data.max_nodes=7", *keys)
    task, examples = setup.task, setup.source.examples("test", 20)
    for example in examples:
        graph, (start, goal) = to_networkx(example.graph), example.query.nodes
        possible = {path[1] for path in nx.all_simple_paths(graph, start, goal)}
        best = {path[1] for path in nx.all_shortest_paths(graph, start, goal)}
        opening = [start] if repeats_start else []
        for node in graph:
            step = task.write_nodes([*opening, node])
            grades = task.grade(replace(example, answer=step + task.layout.end))
            assert grades == {"local": node in possible, "shortest": node in best}
            assert task.can_be_right(replace(example, answer=step)) == (node in possible)
        assert set(task.read_nodes(task.right_tokens(example)[-2])) == best
        assert task.choices(example)[-2].edges_left == nx.shortest_path_length(graph, start, goal)
        too_long = (*example.answer[:-1], *task.write_nodes([goal]), *task.layout.end)
        slip = explain_slip(task, replace(example, answer=too_long))
        assert slip.why.endswith("<END> would be right")
    assert minimal_pairs(task, examples, 5).pairs


@pytest.mark.parametrize("first", [0, pytest.param(1, marks=pytest.mark.slow)])
def test_a_job_on_next_steps_counts_one_right_step_as_right(first, tmp_path):
    def line(a, b, c):
        return f"E {a} {b} E {b} {c} Q {a} {c} P {' '.join([str(a), str(b)][first:])}"

    file = written(tmp_path, (line(*one["path"]) for one in chains(400)))
    words = ("format=next_step_only", f"data.train_file={file}", f"out={tmp_path / 'run'}")
    run = graphmech.run_job(*BACKBONE_ONLY, *words, "train.steps=120", config_dir=FILES)
    tested = run.setup.source.examples("test", 30)
    right = []
    for example in tested:
        text = run.task.vocab.decode(example.prompt)
        for _ in range(3 - first):
            text += " " + next(iter(run.predict(text)))
            if text.endswith("<END>"):
                break
        nodes = text.split()
        right.append(text == line(nodes[1], nodes[2], nodes[5]) + " <END>")
    assert run.metrics["accuracy/task"] == pytest.approx(sum(right) / len(right))
    assert sum(right) > len(right) / 2


STAR_WORDS = [*map(str, range(8)), "|", "=", "/", "$"]


def star_ids(line):
    """As the numeral tokenizer of Bachmann and Nagarajan, which passes over commas."""
    return [STAR_WORDS.index(word) for word in re.findall(r"\d+|[^,]", line)]


def star_model(folder, lines, steps):
    """Train a GPT-2 on the three tokens of each answer, for too few steps to get them all right."""
    torch.manual_seed(0)
    shape = {"n_embd": 32, "n_layer": 1, "n_head": 4, "n_positions": 32}
    shape |= dict.fromkeys(("resid_pdrop", "embd_pdrop", "attn_pdrop"), 0.0)
    shape |= {"vocab_size": len(STAR_WORDS), "bos_token_id": None, "eos_token_id": None}
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(**shape))
    optimizer = torch.optim.Adam(model.parameters(), 0.005)
    ids = torch.tensor(list(map(star_ids, lines)))
    for _ in range(steps):
        batch = ids[torch.randint(len(ids), (32,))]
        logits = model(batch[:, :-1]).logits[:, -3:]
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(logits.mT, batch[:, -3:]).backward()
        optimizer.step()
    model.save_pretrained(folder)
    (folder / "vocab.json").write_text(json.dumps({word: n for n, word in enumerate(STAR_WORDS)}))
    return model.eval().requires_grad_(False)


def test_a_path_star_model_with_no_commas_and_no_end_scores_as_its_authors_score_it(tmp_path):
    rng, lines = random.Random(0), []
    for _ in range(700):
        centre, a, b, c, d = rng.sample(range(8), 5)
        arms = rng.sample([f"{centre},{a}|{a},{b}", f"{centre},{c}|{c},{d}"], 2)
        lines.append(f"{'|'.join(arms)}/{centre},{b}={centre},{a},{b}")
    model = star_model(tmp_path / "theirs", lines[100:], steps=100)
    words = ("format=path_star", f"data.test_file={written(tmp_path, lines[:100])}", "logger=csv")
    words += ("analysis.only=[accuracy]", "analysis.pictures=false")
    run = graphmech.import_model(tmp_path / "theirs", *words, out=tmp_path / "run")

    ids = torch.tensor([one.tokens for one in run.setup.source.examples("test", 100)])
    assert set(map(tuple, ids.tolist())) <= {tuple(star_ids(line)) for line in lines[:100]}
    is_right = (model(ids[:, :-1]).logits[:, -3:].argmax(-1) == ids[:, -3:]).all(1)
    assert 0.1 < is_right.float().mean() < 0.95
    assert run.metrics["accuracy/task"] == pytest.approx(is_right.float().mean().item())
    prompt = lines[0].split("=")[0] + "="
    logits = model(torch.tensor([star_ids(prompt)])).logits[0]
    torch.testing.assert_close(run.activations(prompt)["logits"], logits, atol=1e-4, rtol=0)

    renamed = {word.replace("$", "[EOS]"): n for n, word in enumerate(STAR_WORDS)}
    (tmp_path / "theirs" / "vocab.json").write_text(json.dumps(renamed))
    with pytest.raises(GraphmechError, match=r"lacks '<END>'.*\[EOS\]"):
        graphmech.import_model(tmp_path / "theirs", *words, out=tmp_path / "with_an_end")


def test_with_no_end_token_a_path_ends_at_its_goal():
    task = setup_of("format=path_star", "format.end=''").task
    asked = parse_prompt(task, "4,5|5,7|4,6/4,7=")
    assert task.vocab.decode(task.solved(asked, random.Random(0)).answer) == "4 , 5 , 7"
    for answer, is_right in (("4,5,7", True), ("4,5", False), ("4,6,7", False), ("4,7,5", False)):
        assert task.is_right(replace(asked, answer=task.vocab.encode(answer))) == is_right
