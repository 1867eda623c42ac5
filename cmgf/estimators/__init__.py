"""The estimators.

`Classifier` and `Regressor` do the work, and are what the commands use. The public classes in
`scikit` add scikit-learn's conventions, which take longer to import than a small fit takes to run.
"""
