"""Events, results, errors, requests and decisions. Nothing here does I/O."""
