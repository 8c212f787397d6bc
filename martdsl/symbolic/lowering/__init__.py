"""From the syntax tree to tensors, with every shape checked. Each file uses only those above it.

guards        the size limits, the arguments of a call, and putting the blame on a span
placeholders  arrays that stand for what is not known yet, such as an integral
eigenvalue, laws, dynamics   the parts of the language that are more than a tensor
scope         the names bound around an expression
sets, where   what follows `in` and `where`
symbols       what a file declares: variables, sets, files, shared constants
reading       `Reading`: what one reading of the file has met. The equation has one, and the reports another
averages, derivatives, calls   the built-in functions
meanings      what a declared name stands for
expressions   `Lowering`, the reading that walks the syntax tree
problem       `Problem`: the symbols, with the equation's reading
"""
