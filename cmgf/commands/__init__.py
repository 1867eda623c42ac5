"""The work behind `cmgf fit`, `predict`, `show` and `report`. `cmgf.cli` holds their options."""
