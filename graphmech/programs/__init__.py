"""A model's algorithm as a short program: the language, its interpreter, the fit and the printers."""
