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
from graphmech.rules.step_arrays import StepArrays
from graphmech.tasks.roles import Role
from graphmech.theories.heads import Head
from graphmech.theories.steps import passages_of

ROLE = Role.from_text
ANSWER = ROLE("answer")
AT_THE_GOAL = Guard(("current", "goal"), False, "'<END>'")


def rule(layer, *filters, role=ANSWER, **keeps):
    """Returns a rule for a layer's first head, as in `rule(1, "source current", successors="target")`."""
    return Rule(
        heads=(Head(layer, 0),),
        role=role,
        filters=tuple(map(parse_filter, filters)),
        keeps=tuple(Keep(name, end) for name, end in keeps.items()),
    )


def parse_filter(text):
    """Returns a filter of one match. `?target goal` is a preference, and `source !goal` is negated."""
    end, nodes = text.strip("?").replace("!", "").split()
    return Filter((Match(end, nodes, negated="!" in text),), is_preference="?" in text)


def rules(*all_rules, votes):
    """Returns a program that stops at the goal. Each letter of `votes` is the name of a set."""
    return Rules(all_rules, (Answer(ANSWER, (AT_THE_GOAL,), tuple(votes)),))


SUCCESSORS = rule(1, "source current", f="target")
INTO_GOAL = rule(1, "target goal", b="source")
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


def program_of(task, fitted):
    """Returns the rules as the API serves them, beside an untrained model that has their heads."""
    settings = ModelSettings(d_model=8, layers=12, heads=2, thoughts=task.layout.thoughts or None)
    model = new_gpt(settings, len(task.vocab), 0)
    verdict = dict(confirmed=True, partly_confirmed=True, scope="", by_earlier_tests=False)
    record = Record.read(**Record.model_construct(rules=fitted, **verdict).stored())
    return Program(Reasoner(model, task), record.checked_against_task(task, model.settings), None)


ANSWER_SIZES = [(2, 3, 0, 0), (2, 2, 1, 1), (2, 1, 0, 1), (2, 0, 2, 0)]
"""How many names an answer's guard, votes, `among` and `but` have."""
ENDS = ["source", "target", "either"]


def random_rules(task, examples, rng=random):
    """Returns a program that uses every part of the language that the fit does.

    Each of its rules stands at the prompt's last token.
    """
    passages = passages_of(task, examples, task.has_world)
    steps = [step for passage in passages for step in passage.steps]
    arrays = StepArrays(task, steps)
    last_prompt_role = steps[0].role
    all_rules = []
    made_names = []
    for layer in range(3):
        all_rules.append(random_rule(layer, last_prompt_role, arrays.given_names + made_names, rng))
        made_names += all_rules[-1].made_names
    if "goal" in arrays.single_node_names:
        all_rules.append(replace(WALK, role=last_prompt_role))
        made_names += WALK.made_names
    answers = [random_answer(role, arrays, made_names, rng) for role in dict.fromkeys(arrays.roles)]
    return Rules(tuple(all_rules), tuple(answers))


def random_rule(layer, role, names, rng):
    def random_match():
        return Match(rng.choice(ENDS), rng.choice(names), negated=rng.random() < 0.3)

    two_matches = (random_match(), random_match())
    preferences = (
        Filter((random_match(),), is_preference=True),
        Filter(two_matches, is_preference=True, needs_all=True),
    )
    filters = preferences if layer % 2 else (Filter(two_matches), *preferences)
    return Rule((Head(layer, 0),), role, filters, (Keep(f"set_{layer}", rng.choice(ENDS)),))


def random_answer(role, arrays, made_names, rng):
    rows = arrays.rows_of(role)
    never_missing = [
        name
        for name in arrays.given_names
        if name not in arrays.single_node_names or arrays.values[name][rows].all()
    ]
    names = never_missing + made_names
    tested, votes, among, but = (tuple(rng.sample(names, n)) for n in rng.choice(ANSWER_SIZES))
    guard = Guard(tested, negated=rng.random() < 0.2, says=rng.choice(arrays.keywords + made_names))
    otherwise = tuple(arrays.keywords[: rng.randrange(2)])
    return Answer(role, (guard,), votes, among, but, otherwise)


def assert_every_way_says_the_same(fitted, task, examples, folder):
    """Asserts that the fit's arrays, the printed text and program.py agree at each step."""
    program = program_of(task, fitted)
    text = script(program.record, task)
    (folder / "program.py").write_text(text, "utf-8")
    say = runpy.run_path(str(folder / "program.py"))["say"]
    assert str(program).split("\n\n\n")[0] in text
    answer_after = {answer.role: answer for answer in fitted.answers}
    passages = passages_of(task, examples, fitted.recalls)
    steps = [
        step for passage in passages for step in passage.steps[: 1 - len(task.layout.end) or None]
    ]
    assert steps
    for step in steps:
        printed = program.say(step.prompt)
        assert say(step.prompt) == printed, step.prompt
        arrays = StepArrays(task, [step])
        words = set()
        if step.role in answer_after:
            [said] = Runner(arrays).predict(fitted.rules, answer_after[step.role])
            tokens = [token for bit, token in enumerate(arrays.tokens[0]) if said >> bit & 1]
            words = {task.vocab.words[token] for token in tokens}
        assert words == printed, step.prompt
