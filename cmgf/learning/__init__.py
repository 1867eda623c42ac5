"""A model's state and all that changes it: the `Learner`, its beliefs, its prior and its upkeep."""
