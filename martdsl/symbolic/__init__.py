"""From a file's statements to the mathematics of its problem. Each part uses only those above it.

outline      what a solver may know besides the generated functions: plain numbers and flags
algebra/     tensors and their calculus in SymPy, with the dimension kept symbolic
module       `Function` and `Module`: what `codegen` prints
structure/   bounds, smoothness and the other things that can be read off an expression
display/     formulas as plain text or LaTeX
lowering/    from the syntax tree to tensors
kinds/       the stages that recognise a problem and derive its functions
model        their result
analysis     `analyse`, the way in
description  what `inspect` shows
"""
