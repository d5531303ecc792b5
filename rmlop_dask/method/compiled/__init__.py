"""How kernels are compiled, and the vector loops that they are made of."""
