"""A2A over HTTP: the servers, and what is asked of them."""
