"""One module for each command. Each exports `command`, and is imported only when it runs."""
