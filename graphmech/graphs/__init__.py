"""Where the graph of each example comes from.

There are two ways to get one:

- A **world** is one large base graph, generated or read from a file. Each example is a subgraph of
  it, so a model can memorize its edges.
- **Fresh graphs** have no world. A new graph is drawn for each example, and only the pool of node
  labels is shared.

To "draw" always means to sample at random. A "kind" is one generator, as `graph=` chooses it, and an
"own kind" is a generator that a user wrote.

Read the files in this order:

    graph.py        `Graph`, the light type that everything here returns
    world.py        `World`, a graph with labels for its nodes
    generators.py   generates random worlds
    reading/        reads a world from a user's file
    subgraphs.py    samples subgraphs of a world, and assigns any graph to train, val or test
    search.py       draws the fresh graphs of `graph=search`
    own_kinds.py    runs and checks a user's generator of fresh graphs
    sources.py      the entry point: turns the settings into a world or fresh graphs, and a sampler
    patterns.py     finds small patterns, such as triangles, for `task=substructure`
"""
