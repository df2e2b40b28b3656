"""`turnkit chat`: the conversation, and the line editor in front of it."""
