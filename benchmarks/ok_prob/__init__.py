"""Fitting the shipped `ok_prob`, and measuring it."""
