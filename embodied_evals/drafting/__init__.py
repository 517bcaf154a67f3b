"""Drafts of a robot's YAML file, and of a first task for it, from its model file alone."""
