"""Floating-point products from exact products of int8, by Ozaki, Uchino and Imamura's scheme II."""
