"""Shows how a model chose one token of its answer: as pictures, as files, and as an interactive page.

Read the files in this order.

Drawing, which knows nothing of models:
    scene.py           A `Scene` is a picture as shapes and labels. It renders itself as SVG.
    shapes.py          Outlines of lines, boxes and arrows.
    images.py          Saves scenes as PNG, PDF or SVG files, with matplotlib.

Parts that several pictures share:
    labels.py          Short names for tokens and edges.
    highlights.py      Which edges are marked, as the ground truth or as a mistake.
    columns.py         The prompt's tokens, as the horizontal axis of a picture.

The pictures:
    graph_scene.py     The graph that the prompt lists.
    circuit_scene.py   The circuit and the hand-off map.
    trace_scene.py     The attribution graph.
    summary_scene.py   The attribution graph, with its nodes in about a dozen groups.

The page, `trace.html`. Each `*_view` function returns the data behind one of its tabs:
    page.py            Puts the page together. Its template, scripts and styles are in `assets/`.
    sentences.py       What the page, the report and the terminal say about a step.
    mending.py         Steers the real heads at a wrong step, to find the look that mends it.
    program_view.py    The tab of the model's program.
    mending_view.py    What that tab says of a wrong step.
    rounds_view.py     The tab of its thoughts or loops.
    circuit_view.py    The tab of the circuit.
    trace_view.py      The tab of the attribution graph.

The files:
    trace_files.py     What `graphmech trace` prints and writes.
    circuit_json.py    The contents of `circuit.json`.
    graph_json.py      The contents of `graph.json`, for Neuronpedia's viewer.
    examples.py        The examples in a run's report, each with a page of its own.

Terms:
    step          One token of an answer, with the text before it. Its type is `Prediction`.
    trace         A step with its attribution graph, as in the paper "Circuit Tracing" (Ameisen et al.,
                  2025). Its type is `Trace`. A model with latent thoughts has steps, but no traces.
    explanation   What activation patching says of a step. Its `first` prompt is the step's own (the
                  clean one). Its `second` is an edited copy (the corrupted one).
    gap           How far that edit moves the logit difference between the two predictions.
    site          An attention head or an MLP, at one position. A circuit is the sites that matter most.
    hand-off map  The effect of patching the residual stream, at each depth and position.
    edge          An edge of the prompt's graph. Its index is its place in the prompt's list.
    link          An edge of a circuit or of an attribution graph.
    evidence      The edges that a right answer rests on. The page calls them the ground truth.
    look          A rule's claim that some heads attend to the edges that it keeps.
    call          One run of a rule, at one position. It keeps some edges.
    round         One latent thought, or one loop.
    walk          A rule that is a breadth-first search, with one call in each round. It `thinks` if its
                  rounds are latent thoughts.
    fetch         A rule that copies into each node of a scratchpad the edges that end at that node.
    loop          One run of a looped model's repeated layers, from 1. Its first layer runs before loop 1.
    slip          The first wrong token of an answer. The page calls it the first wrong step.
"""
