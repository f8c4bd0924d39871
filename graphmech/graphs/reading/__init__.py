"""Reads a user's graph file. The result is the graph that the file means, or an error that says why not.

Nothing is guessed. Where a file could be read in two ways, the error names the config key that settles it.

`files.py` is the entry point. It reads the bytes (`text.py`), has `formats.py` choose a reader, and turns
what the reader returns into a `World`. Every reader takes a `UserFile` and returns `Contents`, both from
`contents.py`.

Tables, such as CSV files, have no standard, and so take most of the code:

    rows.py          splits the text into rows of fields
    headings.py      finds where an edge list's edges begin, and which columns hold their nodes
    edge_lists.py    reads one edge from each row
    matrices.py      reads adjacency matrices
    other_tables.py  reads adjacency lists, edge indexes, SIF and DIMACS
    ambiguities.py   refuses tables that could mean two different graphs

The other formats are parsed by libraries, guarded where those would give another graph:

    xml_formats.py   GraphML and GEXF
    dot.py           Graphviz's DOT
    pajek.py         Pajek
    libraries.py     GML, node-link JSON and Matrix Market

A table's **heading** is all that stands above its data: any **titles**, which are free text, and then
the **header**, the row that names the columns. KONECT (the Koblenz Network Collection) and SNAP (the
Stanford Network Analysis Project) publish edge lists whose opening comments describe the graph.
"""
