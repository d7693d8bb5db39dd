"""Priors over the labels: independent, graph and field."""
