"""A first pass over a table, which tallies its columns so that they can be judged."""

from collections.abc import Collection

import pyarrow as pa

from cmgf.columns.column import FILE
from cmgf.columns.judging import Judge
from cmgf.columns.tally import Tally
from cmgf.tables import layout, svmlight
from cmgf.tables.chunks import Chunk
from cmgf.tables.table import Table


class Survey(Judge):
    """Tallies of some columns over all the rows, or over the first ones of a long pipe.

    If it is `keeping` them, the table need not parse those columns again, and loses the others.
    """

    def __init__(
        self, table: Table, columns: list[int], with_levels: Collection[int], keeping: bool = False
    ) -> None:
        tallies = {j: Tally(table.names[j], j in with_levels) for j in columns}
        self.rows = self.width = 0  # the width is that of an svmlight file
        spool, parsed = table.spool_for_cells() if keeping else None, set()
        for chunk in table.ahead() if table.rereadable else table.head:
            kept = {j: tally.add(chunk.columns[j], chunk.rows) for j, tally in tallies.items()}
            parsed |= {j for j, cells in kept.items() if cells.type != chunk.columns[j].type}
            self.rows += len(chunk.rows)
            if table.is_svmlight:
                kept[1] = chunk.columns[1]
                self.width = svmlight.matrix(kept[1], self.width).shape[1]
            if spool:
                unused = pa.nulls(len(chunk.rows))
                cells = [kept.get(j, unused) for j in range(len(table.names))]
                spool = spool.unless_full(Chunk(cells, chunk.rows))
        super().__init__(
            tallies, FILE, table.dialect.forms, table.separator == ";", table.rereadable
        )
        # A column that began as numbers, and turned out to hold levels, needs its own text.
        if spool and all(self.kind(j) == "number" for j in parsed):
            table.read_from(spool)
        if table.separator:
            self.remarks += layout.doubts_of_totals(tallies, chunk)
