"""Tables: rows of many columns, whose local spectra need show no clear dimension."""
