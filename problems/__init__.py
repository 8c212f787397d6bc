"""The bundled example problems."""
