"""What can be done with a study, that is a protocol file and its record: one file a command."""
