"""From the syntax tree to tensors, with every shape checked.

problem       what a file declares: variables, sets, files, shared constants
expressions   `Lowering`, one reading of the file's expressions; `calls` holds the built-in functions
sets, where, laws, dynamics   the parts of the language that are more than a tensor
placeholders  arrays that stand for an integral or a law
guards        the size limits, and putting the blame on a span
"""
