"""One host of a coding CLI a module, and what is measured on them."""
