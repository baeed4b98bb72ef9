"""The commands that make a study's inputs."""
