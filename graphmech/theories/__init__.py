"""Tests a theory of a model. A theory is a Python function that says what the model does next.

`theory.py` runs such a function on the steps that `steps.py` prepares, and notes each call of its
one primitive, `look`. `checking.py` puts it to the tests, and `results.py` holds their limits.
Nothing here knows how a theory was made, so a user's own and a fitted one are judged alike.
"""
