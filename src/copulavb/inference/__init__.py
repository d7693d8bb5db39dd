"""Climbing the bound, and searching for its best optima."""
