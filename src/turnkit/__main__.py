"""`python -m turnkit` is the `turnkit` command."""

from turnkit.app.main import main

main(prog_name="turnkit")
