"""How to talk to a tool: bytes in, replies out. Nothing here starts a thread or does I/O."""
