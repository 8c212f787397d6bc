"""Expressions as people read them, in `inspect` and in generated code.

terms     how a person would arrange terms and numbers
naming    restores the user's `let`s in derived expressions
notation  plain text and LaTeX, as format strings
render    `Renderer`: formulas in either
"""
