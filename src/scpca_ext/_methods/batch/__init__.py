"""Judging and correcting batch effects."""
