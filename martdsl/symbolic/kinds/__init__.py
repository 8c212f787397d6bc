"""From lowered statements to a `Model`: the kind of problem, its outline and the functions to generate.

`assemble` runs the stages. Each of the other files reads some statements, checks them, and adds to a `Draft`.
"""
