"""The sizes past which a problem is refused. `docs/language.md` lists them."""

FILE_CHARACTERS = 1_000_000
STATEMENT_TOKENS = 50_000
NESTING = 40  # levels of one expression
EXPANDED_NESTING = 120  # the same, with every definition written out
EXPANDED_OPERATIONS = 20_000  # operations in one statement, with every definition written out
DIMENSION = 100_000  # entries of a vector, and coordinates of the domain
MATRIX_ENTRIES = 25_000_000  # of a constant that must be computed
MODES = 100
DECIMAL_EXPONENT = 308
