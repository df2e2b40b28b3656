"""The `turnkit` command, built from the library's public parts."""
