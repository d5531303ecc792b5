"""Denoise, resample and fill the holes of point clouds in any dimension."""
