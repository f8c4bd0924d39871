"""Finds a model's algorithm as a few rules, and prints them as a theory.

`language.py` says what a rule is, `fitting.py` has the stages of the fit, and `printing.py` writes the
Python that is then tested. The fit runs rules as arrays for speed, but only the printed text is judged.
"""
