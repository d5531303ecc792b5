"""The mathematics: arrays in, arrays out."""
T: dict = {}
