"""The grammar of the .mart language."""
