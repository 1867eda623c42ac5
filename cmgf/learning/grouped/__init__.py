"""The grouped form: a covariance of the ordinary weights for each class, and levels beside it."""
