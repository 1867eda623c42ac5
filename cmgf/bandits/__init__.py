"""A contextual bandit, with one estimator's model for each arm."""
