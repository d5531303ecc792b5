"""LAS and LAZ, through laspy and lazrs."""
