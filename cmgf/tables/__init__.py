"""Reads tables as people save them, a block at a time.

`table` yields a file's cells, with the help of one module for each format and of `layout`. A
`survey` tallies them for `cmgf.columns` to judge, and `choosing` adds the user's own choices. The
`schema` that results turns cells into the estimators' arguments, alike for every later file.
"""
