"""The world graph: generate it, read it from a file, sample subgraphs of it."""
