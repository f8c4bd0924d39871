"""Finds a model's algorithm as a few rules, prints them as Python, and stores them.

Read `language.py` first, which says what a rule is. Then read `fitting.py`, which has the stages of
the fit. docs/programs.md works through an example.

The stages of the fit:

    fitting.py          Runs the five stages on the passages that `passages.py` prepares.
    watching.py         1. Records the model's tokens and attention.
    screening.py           Finds the heads that matter.
    drafting.py         2. Drafts a rule for each of those heads, from its attention alone.
    trials.py           3. Steers each rule's heads, and records what the model then says.
    choosing.py         4. Searches for the answers and rules that predict this best.
    naming.py           5. Names the sets for what they hold.

What the searches of stages 2 and 4 use:

    climbing.py         Hill climbing.
    available_names.py  Which names a rule or an answer may use.
    rule_edits.py       The neighbours of a rule.
    answer_edits.py     The neighbours of an answer.
    restarts.py         The answers from which stage 4 starts again.
    attention_fit.py    How well a rule describes its heads' attention.
    evidence.py         How well an answer predicts the model's tokens.
    shortfalls.py       How far a program is from passing each test of a theory.
    scoring.py          The score of stage 4, which adds up those three.
    step_arrays.py      Sets of nodes as bitmasks, for many steps at once.
    running.py          Runs rules on those arrays, for speed.

What is done with the fitted rules:

    printing.py         Writes them as a Python function. Only that text is judged.
    wording.py          Writes a sentence for each.
    script.py           Writes program.py.
    judging.py          Relates them to the results of the tests in `graphmech.theories`.
    record.py           Stores them as program.json.
    validation.py       Checks stored rules before they are printed and run.

Terms:

    passage     One prompt with its answer, as the model reads it in a single pass.
    step        A position at which the model predicts a token of the answer. It *has a choice* if
                a wrong token is on offer there, such as the target of an edge to a dead end.
    rule        Says which edges some heads attend to. It *keeps* those edges, and *makes* named
                sets of nodes from their ends. The names that come from the prompt are *given*.
    look        The claim about attention that a rule makes, by calling `look` in the printed text.
    answer      Says which token the model writes after one role, in terms of those sets.
    guard       An early return in an answer, such as `if current == goal: return {"<END>"}`.
    program     All the rules and answers together, as a `Rules`.
    walk        A rule that runs a breadth-first search, by one edge in each loop or latent thought.
    note        A node that the model has written in its scratchpad.
    fetch       A rule that copies into each note the edges that end at it, for later rules to read.
    steer       To patch a head's attention pattern, so that it attends to edges of our choosing.
                Each steered forward pass is a *trial*.
"""
