"""The pool: its public face, the dispatcher, and the state that only the dispatcher changes."""
