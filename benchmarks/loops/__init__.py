"""One agent loop a module, each behind the same three methods, and what is measured on them."""
