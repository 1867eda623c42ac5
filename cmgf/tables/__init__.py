"""Reads tables as people save them, a block at a time.

`table` yields a file's cells, with the help of `layout`, `delimited` and `tidying`. A `survey`
keeps a `tally` of each column, and `choosing` decides from it what the model makes of them. The
`schema` that results turns cells into the estimators' arguments, alike for every later file.
"""
