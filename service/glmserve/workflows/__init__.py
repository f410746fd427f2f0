"""Request in, reply out, with no HTTP."""
