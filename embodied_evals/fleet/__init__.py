"""Logs, in and out."""
