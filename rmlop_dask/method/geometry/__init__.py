"""Searches, sketches, cuts and local fits: what every later part stands on."""
