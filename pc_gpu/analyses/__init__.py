"""Analyses built on PC results."""
