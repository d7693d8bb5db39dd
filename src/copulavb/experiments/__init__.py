"""The evidence: the paper's two experiments, six scenarios, and a comparison on any table."""
