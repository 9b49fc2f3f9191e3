"""Measuring a detector, or a data set, against labels."""
