"""The run folder: the lock, the ledger, amendments and stored values."""
