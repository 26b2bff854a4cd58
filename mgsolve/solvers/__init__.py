"""Solves that keep no factor for the user, and so can take a quicker way."""
