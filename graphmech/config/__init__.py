"""Typed settings, and the checks that refuse a bad one early. Nothing heavy is imported here.

A **config** is the plain nested dict that Hydra composes from `conf/` and the command line. **Settings**
are the same values after validation, as frozen pydantic models. A **section** is one such model, for the
keys under one name, such as `train`. A **kind** is one of several types that a section may take, as
`graph.kind` chooses. A **target** is a class that a config names with `_target_`.

Read the files in this order:

    section.py    the base classes of all sections, and number types with a range
    graph.py      the `graph` section, with one kind for each source of graphs
    format.py     the `format` section, which says how an example is written as tokens
    origin.py     the `origin` section, which records where a run's model came from
    settings.py   `Settings`, the other sections, and `validate`, which makes it from a config
    targets.py    imports and builds targets, but never from a run folder
"""
