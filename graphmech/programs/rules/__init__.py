"""Rules: the program that a person reads. It has no weights, and works on sets of nodes."""
