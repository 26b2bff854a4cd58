"""The steps of an emulated product, on the int8 tensor cores."""
