"""The compiled loops under the estimators, which update a belief in place.

`loop` is the filter. It takes each row through `encoding`, one form of belief (`dense`, `diagonal`
or `low_rank`) and one family's `sites`. The formulas and tables are `refimpl.model`'s own, which
`families` compiles. `layout` has the records that these loops read and write, and `calls` is how
Python runs them. Numba is imported only when `compiling` is first asked for a loop.
"""
