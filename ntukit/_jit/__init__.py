"""How kernels are compiled, and the vector code that they are written in."""
