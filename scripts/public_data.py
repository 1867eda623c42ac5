"""The public data sets that the studies and tests read, from the folder named by CMGF_DATA.

docs/benchmarks.md lists the files and whose they are.
"""

import os
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

# For each set: its file, how to read it, the target column, and the label that counts as 1.
_SETS: dict[str, tuple[str, dict[str, Any], Any, Any]] = {
    "pima532": ("pima532/pima_indian.dat", {"header": None, "sep": r"\s+"}, 0, 1),
    "german": ("german/german.csv", {"header": None}, 20, 2),
    "bank": ("bank/bank-additional.csv", {"sep": ";"}, "y", "yes"),
    "spambase": ("spambase/spambase.data", {}, "result", 1),
    "adult": ("adult/adult-train.csv.gz", {"header": None, "skipinitialspace": True}, 14, ">50K"),
    "elec2": ("elec2/elec.csv.gz", {}, "class", 1),
}


def path(name: str) -> Path:
    """Where a data file is."""
    if not os.environ.get("CMGF_DATA"):
        raise SystemExit("set CMGF_DATA to the folder of public data sets; see docs/benchmarks.md")
    return Path(os.environ["CMGF_DATA"], name)


def classification(name: str) -> tuple[np.ndarray, np.ndarray]:
    """y, and an intercept followed by the standardised numbers and one-hot categories.

    spambase is sorted by class, so it is shuffled.
    """
    file, reading, target, positive = _SETS[name]
    table = pd.read_csv(path(file), **reading)
    if name == "spambase":
        table = table.iloc[np.random.default_rng(0).permutation(len(table))]
    y = (table.pop(target) == positive).to_numpy(float)
    numbers = table.select_dtypes("number")
    table[numbers.columns] = (numbers - numbers.mean()) / numbers.std(ddof=0)
    return y, np.column_stack([np.ones(len(y)), pd.get_dummies(table).to_numpy(float)])


def save_figure(figure: Any, name: str) -> None:
    """Write a study's figure under figures/, and say so."""
    target = Path("figures", name)
    target.parent.mkdir(exist_ok=True)
    figure.savefig(target)
    print(f"The figure is {target}")
