"""The public estimators: validation, fitted attributes and saving."""
