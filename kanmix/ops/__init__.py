"""Functions on tensors: the plain definition of the KAN layer, its fast paths, and the choice of one."""
