"""The built-in drivers. Each is imported only when its provider is used."""
