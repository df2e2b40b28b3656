"""What a person sees of a turn, and how they are asked."""
