"""The server's side of each model API: a body in, frames out. No I/O."""
