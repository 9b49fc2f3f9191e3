"""Scores judged against labels."""
