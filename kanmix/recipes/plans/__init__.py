"""Deriving a recipe from the data, as nnU-Net does: measure it, then choose the sizes, depth and length."""
