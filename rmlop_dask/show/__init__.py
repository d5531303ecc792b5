"""What the plots, the rotating view, the reprs and the report are made of."""
