"""Programs written by hand, and a check that every way to run one gives the same."""

import random
import runpy
from dataclasses import replace

from graphmech.api.program import Program
from graphmech.config.settings import ModelSettings
from graphmech.models import Reasoner
from graphmech.models.gpt import new_gpt
from graphmech.rules.language import Answer, Filter, Guard, Keep, Match, Rule, Rules
from graphmech.rules.record import Record
from graphmech.rules.running import Runner
from graphmech.rules.script import script
from graphmech.rules.states import States
from graphmech.tasks.roles import Role
from graphmech.theories.heads import Head
from graphmech.theories.steps import passages_of

ROLE = Role.stored_as
ANSWER = ROLE("answer")
AT_THE_GOAL = Guard(("current", "goal"), False, "'<END>'")


def rule(layer, *filters, role=ANSWER, **keeps):
    """A filter such as `?target goal` is a preference, and `source !goal` is negated."""
    words = (one.strip("?").replace("!", "").split() for one in filters)
    both = zip(words, filters, strict=True)
    made = (Filter((Match(*match, "!" in one),), "?" in one) for match, one in both)
    return Rule((Head(layer, 0),), role, tuple(made), tuple(Keep(*one) for one in keeps.items()))


def rules(*some, votes):
    return Rules(some, (Answer(ANSWER, (AT_THE_GOAL,), tuple(votes)),))


SUCCESSORS, INTO_GOAL = rule(1, "source current", f="target"), rule(1, "target goal", b="source")
FORWARD = rules(SUCCESSORS, rule(2, "target goal", "?source f", m="source"), votes="m")
BACKWARD = rules(INTO_GOAL, rule(2, "source current", "?target b", m="target"), votes="m")
TOGETHER = rules(SUCCESSORS, rule(2, "target goal", b="source"), votes="fb")
WALK = replace(
    rule(1, "target frontier", b="source"),
    heads=tuple(Head(layer, 0) for layer in range(1, 5)),
    walks_from="goal",
)
WALKING = Rules((WALK, SUCCESSORS), (Answer(ANSWER, (AT_THE_GOAL,), among=("b", "f")),))
STOPPING = rules(replace(WALK, stops=True), votes="b")


def program_of(task, found):
    """The rules as the API serves them, beside an untrained model that has their heads."""
    settings = ModelSettings(d_model=8, layers=12, heads=2, thoughts=task.layout.thoughts or None)
    model = new_gpt(settings, len(task.vocab), 0)
    verdict = dict(confirmed=True, partly_confirmed=True, scope="", by_earlier_tests=False)
    record = Record.read(**Record.model_construct(rules=found, **verdict).stored())
    return Program(Reasoner(model, task), record.checked(task, model.settings), None)


SHAPES = [(2, 3, 0, 0), (2, 2, 1, 1), (2, 1, 0, 1), (2, 0, 2, 0)]
"""How many names an answer's guard, votes, `among` and `but` have."""


def random_rules(task, examples, rng=random):
    """They use every part of the language that the fit does. Each stands at the prompt's last token."""
    passages = passages_of(task, examples, task.has_world)
    steps = [step for passage in passages for step in passage.steps]
    states, role = States(task, steps), steps[0].role
    made, answers, ends, sets = [], [], ["source", "target", "either"], []
    for number in range(3):
        names = [*states.given, *sets]
        matches = (Match(rng.choice(ends), rng.choice(names), rng.random() < 0.3) for _ in range(9))
        filters = [Filter((next(matches), next(matches))), Filter((next(matches),), True)]
        filters.append(Filter(filters[0].matches, True, needs_all=True))
        keep = Keep(f"set_{number}", rng.choice(ends))
        made.append(Rule((Head(number, 0),), role, tuple(filters[number % 2 :]), (keep,)))
        sets.append(keep.name)
    if "goal" in states.singles:
        made.append(replace(WALK, role=role))
        sets.append("b")
    for role in dict.fromkeys(states.roles):
        rows = states.rows_of(role)
        known = [n for n in states.given if n not in states.singles or states.values[n][rows].all()]
        guarded, *used = (tuple(rng.sample(known + sets, n)) for n in rng.choice(SHAPES))
        guard = Guard(guarded, rng.random() < 0.2, rng.choice(states.keywords + sets))
        answers.append(Answer(role, (guard,), *used, tuple(states.keywords[: rng.randrange(2)])))
    return Rules(tuple(made), tuple(answers))


def assert_every_way_says_the_same(found, task, examples, folder):
    """The fit's arrays, the printed text that is tested, and program.py."""
    program = program_of(task, found)
    text = script(program.record, task)
    (folder / "program.py").write_text(text, "utf-8")
    say = runpy.run_path(str(folder / "program.py"))["say"]
    assert str(program).split("\n\n\n")[0] in text
    answer_after = {answer.role: answer for answer in found.answers}
    passages = passages_of(task, examples, found.recalls)
    steps = [
        step for passage in passages for step in passage.steps[: 1 - len(task.layout.end) or None]
    ]
    assert steps
    for step in steps:
        printed = program.say(step.prompt)
        assert say(step.prompt) == printed, step.prompt
        states, words = States(task, [step]), set()
        if step.role in answer_after:
            [said] = Runner(states).answer(found.rules, answer_after[step.role])
            words = {task.vocab.words[t] for n, t in enumerate(states.tokens[0]) if said >> n & 1}
        assert words == printed, step.prompt
