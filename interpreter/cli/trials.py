"""The commands that try a protocol before its lock."""
