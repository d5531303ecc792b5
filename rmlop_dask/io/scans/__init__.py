"""The formats of scanners: LAS, PLY and PCD."""
