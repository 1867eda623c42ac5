"""One static model from rows that stay on many machines.

`fitting` directs the fit, and hands out `tasks` through `scheduling`. What the shards report of
their columns is put together by `summaries`. `clusters` starts or reaches the workers.
"""
