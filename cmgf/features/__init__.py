"""From a user's table to a design matrix: columns, their terms, and their scaling."""
