"""The components: the pass over rows, conjugate updates and the learned prior."""
