"""What has no twin in `refimpl`: faster routes to the same answers, and tools built on many runs.

`kernel`, `fusible`, `iteration` and `streaming` shape the compiled loops. `blocks`, `sparse`,
`adjoint` and `warm` are quicker arithmetic for common cases. `banks`, `adaptive` and `tuning` run
the filter many times.
"""
