"""Curves, plots, formulas and cost."""
