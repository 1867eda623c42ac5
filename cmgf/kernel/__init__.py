"""The compiled loops under the estimators, which update a belief in place.

`loop` is the filter. It takes each row through `encoding`, one form of belief (`covariance`,
`square_root`, `diagonal` or `low_rank`) and one family's `sites`. The formulas and tables are
`refimpl.model`'s own, which `families` compiles. `layout` has the structs that these loops read and
write. Numba is imported only when `compiling` is first asked for a loop.
"""
