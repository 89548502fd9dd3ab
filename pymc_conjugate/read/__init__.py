"""From a PyMC model to factors: the only code that knows PyMC's and PyTensor's internals."""
