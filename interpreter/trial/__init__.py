"""Trials of a protocol before its lock: rehearsal and power."""
