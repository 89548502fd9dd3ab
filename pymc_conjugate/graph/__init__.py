"""Array expressions that run on whole batches of draws in NumPy, or convert to PyTensor."""
