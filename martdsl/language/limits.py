"""The sizes past which a problem is refused. `docs/language.md` lists them."""

FILE_CHARACTERS = 1_000_000
STATEMENTS = 1000
VARIABLES = 16  # `domain` lines, and likewise `control` and `noise` lines
STATEMENT_TOKENS = 50_000
NESTING = 40  # levels of one expression, and definitions in a chain
EXPANDED_NESTING = 80  # the same, with every definition written out
EXPANDED_OPERATIONS = 20_000  # of one statement, with every definition written out
DIMENSION = 100_000  # entries of a vector, steps of a `for`, and coordinates of the domain
RESULT_ENTRIES = 1_000_000  # of one report or one integral
POINTS = 1000  # of one report
REGIMES = 64
MODES = 100
DECIMAL_EXPONENT = 308
