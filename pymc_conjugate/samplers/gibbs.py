def sweep_plan(block): return None
def sample_gibbs(*a): pass
