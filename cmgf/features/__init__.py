"""From a user's table to coded cells: columns, their terms, their statistics and their scaling."""
