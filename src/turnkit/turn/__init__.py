"""What every turn shares, whatever kind of agent drives it."""
