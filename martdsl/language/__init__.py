"""From text to a syntax tree whose names are all defined."""
