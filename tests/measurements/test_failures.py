"""Where a model fails: planted failures are found, errors at random are not, and examples are true."""

import random
from dataclasses import replace

import networkx as nx
import numpy
import pandas
import pytest
from scipy import stats

import graphmech
from graphmech.measurements import Findings, Subject
from graphmech.measurements.accuracy import counterexamples, failures, scratchpad
from graphmech.measurements.accuracy.properties import properties_of
from graphmech.measurements.accuracy.splits import best_splits
from graphmech.measurements.stored import StoredFindings
from graphmech.report.verdicts import collect_verdicts
from graphmech.tasks.parsing import parse_prompt
from tests.support import mostly_slow, setup_of, to_networkx


@pytest.fixture(scope="module")
def paths():
    setup = setup_of()
    return setup.task, setup.source.examples("test", 600)


def hops(example):
    return nx.shortest_path_length(to_networkx(example.graph), *example.query.nodes)


def routes(example):
    found = nx.all_simple_paths(to_networkx(example.graph), *example.query.nodes)
    return sum(1 for _ in zip(found, range(2), strict=False))


def ways_out(example):
    return to_networkx(example.graph).out_degree(example.query.nodes[0])


def ways_in(example):
    return to_networkx(example.graph).in_degree(example.query.nodes[1])


def judged(task, references, chance_of_error):
    """The verdict on a model that gives up on each example with that chance, and its answers."""
    rng = random.Random(0)
    answered = [
        replace(one, answer=()) if rng.random() < chance_of_error(one) else one
        for one in references
    ]
    found = failures.measure(task, references, answered)
    metrics = found.metrics | {"accuracy/examples": len(references)}
    [verdict] = failures.verdicts(Findings(metrics, {"failures": found.table}))
    return verdict, answered


def test_the_properties_are_those_of_networkx(paths):
    task, references = paths
    for example in references[:80]:
        graph, (start, goal) = to_networkx(example.graph), example.query.nodes
        to_goal = nx.shortest_path_length(graph, target=goal)
        before_start = [distance for distance in to_goal.values() if distance < to_goal[start]]
        assert {one.name: one.value_of(example) for one in properties_of(task)} == {
            "whether a path exists": True,
            "the look-ahead": hops(example),
            "the frontier's width": max(map(before_start.count, before_start)),
            "the number of ways out of the start": ways_out(example),
            "the number of ways into the goal": graph.in_degree(goal),
            "the number of nodes that reach the goal": len(nx.ancestors(graph, goal)),
            "whether there is a second route": routes(example) > 1,
            "the number of hops": hops(example),
            "the number of edges": len(graph.edges),
            "the number of nodes": len(graph),
            "the largest number of ways out of a node": max(dict(graph.out_degree).values()),
            "whether there is a cycle": any(nx.simple_cycles(graph)),
        }


@pytest.mark.parametrize(
    ("is_hard", "condition"),
    [
        (lambda one: hops(one) >= 3, "the look-ahead is 3 or more"),
        (lambda one: ways_out(one) <= 1, "the number of ways out of the start is 1 or less"),
        (lambda one: ways_in(one) >= 4, "the number of ways into the goal is 4 or more"),
    ],
)
def test_a_planted_failure_is_named_with_its_figures(paths, is_hard, condition):
    task, references = paths
    verdict, answered = judged(task, references, lambda one: 0.7 if is_hard(one) else 0.03)
    hard = [task.is_right(one) for one in answered if is_hard(one)]
    easy = [task.is_right(one) for one in answered if not is_hard(one)]
    assert verdict.answer.startswith("It fails most where")
    assert verdict.evidence.startswith(
        f"Where {condition}, {numpy.mean(hard):.3f} of {len(hard)} answers are right, against "
        f"{numpy.mean(easy):.3f} of {len(easy)} elsewhere."
    )
    assert "split again" not in verdict.evidence


def test_a_second_weakness_is_found_behind_the_first(paths):
    verdict, _ = judged(*paths, lambda one: 1 if hops(one) >= 3 else 0.4 * (ways_out(one) >= 4))
    first, second = verdict.evidence.split("split again")
    assert "look-ahead is 3 or more" in first and "not shown to beat a guess" in first
    assert "ways out of the start is 4 or more" in second


@pytest.mark.parametrize(
    ("name", "is_hard", "said"),
    [
        ("substructure", lambda task, one: task.difficulty(one) >= 2, "has many matches"),
        ("reachability", lambda _, one: not routes(one), "no path exists"),
    ],
)
def test_tasks_that_are_not_paths(name, is_hard, said):
    setup = setup_of(f"task={name}")
    references = setup.source.examples("test", 150)
    verdict, _ = judged(setup.task, references, lambda one: 0.8 * is_hard(setup.task, one))
    assert said in verdict.answer and "guess" not in verdict.evidence


def test_errors_at_random_are_given_no_cause(paths):
    assert judged(*paths, lambda _: 0.2)[0].answer.startswith("No property of the graph is shown")


@pytest.mark.slow
def test_errors_at_random_pass_the_test_as_seldom_as_its_level_says(paths):
    task, references = paths
    properties = properties_of(task)
    values = numpy.array([[p.value_of(one) for one in references[:200]] for p in properties], float)
    rng = numpy.random.default_rng(1)
    best = [best_splits(properties, values, rng.random(200) < 0.3)[0] for _ in range(1500)]
    assert stats.binomtest(sum(split.is_clear for split in best), 1500, 0.01).pvalue > 0.01
    # The p-values are uniform, so their mean has a standard error of 7.5 shuffles.
    assert numpy.mean([split.shuffles_as_good for split in best]) == pytest.approx(500, abs=25)


@pytest.mark.parametrize(
    ("chance", "said"),
    [(0, "no wrong answer"), (0.01, "too few wrong answers"), (0.99, "too few right answers")],
)
def test_too_few_of_either_kind_are_said_to_be_so(paths, chance, said):
    assert said in judged(*paths, lambda _: chance)[0].answer


def test_wrong_scratchpads_are_counted_beside_those_of_right_answers():
    task = setup_of("task.scratchpad=backward").task
    asked = parse_prompt(task, "0 1 | 1 2 | 0 3 S 0 E 2")
    answers = ["2 3 0 THEN 0 3"] * 3 + ["2 1 0 THEN 0 3", "2 1 THEN 0 1 2", "2 1 0 THEN 0 1 2"]
    answered = [replace(asked, answer=task.vocab.encode(f"{text} <END>")) for text in answers]
    metrics = failures.measure(task, answered, answered).metrics
    metrics |= scratchpad.count_wrong_notes(task, answered)
    [verdict] = scratchpad.failure_verdicts(Findings(metrics))
    assert "In most of its wrong answers" in verdict.answer
    assert "in 3 of 4 wrong answers, and in 1 of 2 right ones" in verdict.evidence


def test_the_looped_demos_sentences_agree_with_its_chart():
    run = graphmech.load_demo("looped")
    findings = StoredFindings(run.folder, run.task)
    split, reach = (v for _, v in collect_verdicts(findings) if v.question == "Where does it fail?")
    deep = findings.table("depth").query("look_ahead >= 10")
    accuracy = numpy.average(deep.accuracy, weights=deep.graphs)
    assert f"look-ahead is 10 or more, {accuracy:.3f} of {deep.graphs.sum()} " in split.evidence
    assert "not shown to beat a guess" in split.evidence
    assert findings["look_ahead/reach"] == 9 and "reliably up to nine edges" in reach.answer


def assert_is_a_smallest_failure(run, prompt, answer):
    assert run.answer(prompt).text == answer and run.answer(prompt).correct is False
    example = parse_prompt(run.task, prompt)
    for index in range(len(example.graph.edges)):
        graph = example.graph.without(index)
        if set(example.query.nodes) <= set(graph.nodes):
            smaller = run.task.example(graph, example.query)
            assert run.answer(run.task.vocab.decode(smaller.prompt)).correct is not False


@pytest.mark.parametrize("name", mostly_slow(["looped", "latent"], "looped"))
def test_a_demos_stored_failure_is_wrong_and_can_spare_no_edge(name):
    run = graphmech.load_demo(name)
    row = pandas.read_csv(run.folder.table(counterexamples.TABLE)).iloc[0]
    assert_is_a_smallest_failure(run, row.prompt, row.answer)


def test_a_wrong_answer_is_shrunk(learned_run):
    subject = Subject(learned_run.setup, learned_run.model, None, "test", 30)
    prompt = pandas.read_csv(learned_run.folder.table("wrong_answers")).prompt[1]
    asked = subject.task.solved(parse_prompt(subject.task, prompt), random.Random(0))
    answered = subject.right + subject.with_answers([asked])
    [row] = counterexamples.table(subject, answered, None)
    assert row["edges"] < len(asked.graph.edges)
    assert_is_a_smallest_failure(learned_run, row["prompt"], row["answer"])


def test_the_report_draws_the_smallest_failure(page, demo_folder):
    row = pandas.read_csv(demo_folder / "tables" / f"{counterexamples.TABLE}.csv").iloc[0]
    page.goto((demo_folder / "report.html").as_uri())
    page.locator(".verdict", has_text="Where does it fail?").locator("a").first.click()
    figure = page.locator("figure", has_text="The smallest failure found")
    assert figure.locator("img").evaluate("image => image.naturalWidth") > 0
    assert figure.is_visible() and row.prompt in page.locator("#accuracy").inner_text()
    drawn = pandas.read_csv(demo_folder / "figures" / "smallest_failure_1.csv")
    right_way = drawn[drawn.in_right_answer]
    nodes = [int(word) for word in row.right.split()[:-1]]
    assert len(drawn) == row.edges
    assert set(zip(right_way.source, right_way.target, strict=True)) == set(
        nx.utils.pairwise(nodes)
    )
