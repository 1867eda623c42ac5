"""The one judgement of columns, which files, frames and events all go through.

`cells` and `dates` say what a text means. A `tally` counts what a column holds, and `judging`
decides from the tallies what a model makes of it. The resulting `Column` reads later cells alike.
"""
