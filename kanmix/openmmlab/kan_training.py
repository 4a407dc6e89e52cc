"""Refinement and regularisation of KAN layers during training."""
