"""Closed-form posteriors and predictives, and the summaries of data that update them."""
