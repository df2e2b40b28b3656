"""The built-in backend: nono's Landlock rules and proxy, inside Linux namespaces.

`backend` runs in the host. The other modules run under `python -I -S`, and import only built-in
modules, because their start is added to that of every confined program.
"""
