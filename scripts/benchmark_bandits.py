"""Regret and speed on mushroom and shuttle as bandits, beside bayesianbandits and river.

pip install ".[bench]"
python scripts/benchmark_bandits.py regret|speed [player ...]

Each class is an arm, and the row's own class pays 1, so the regret is the number of mistakes. A
seed shuffles the rows and seeds the player. Every reward comes before the next decision. cmgf gets
the columns as they are in the file; the peers get an intercept, one-hot categories, and numbers
standardised over the whole file.
"""

import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from public_data import path
from threadpoolctl import threadpool_limits
from timing import print_header, print_row

import cmgf

SETS = {
    "mushroom": ("mushroom/agaricus-lepiota.data", ",", 0),
    "shuttle": ("shuttle/shuttle.tst", " ", 9),
}
SEEDS = 10
# A player's contexts, and its turn: given a context and the right arm, whether it chose that arm.
Player = tuple[Any, Callable[[Any, int], bool]]


def shuffled(name: str, seed: int) -> tuple[pd.DataFrame, list[int]]:
    file, separator, target = SETS[name]
    table = pd.read_csv(path(file), header=None, sep=separator).sample(frac=1, random_state=seed)
    labels = pd.factorize(table.pop(target), sort=True)[0]
    return table.rename(columns=str), labels.tolist()


def design(table: pd.DataFrame) -> np.ndarray:
    numbers = table.select_dtypes("number")
    levels = [pd.get_dummies(table[name]) for name in table if name not in numbers]
    parts = [np.ones(len(table)), (numbers - numbers.mean()) / numbers.std(), *levels]
    return np.column_stack(parts).astype(float)


def ours(table: pd.DataFrame, arms: int, seed: int, logged: bool = False, **options: Any) -> Player:
    bandit, log = cmgf.Bandit(range(arms), seed=seed, **options), []

    def turn(x: dict, label: int) -> bool:
        decision = bandit.decide_one(x)
        if logged:
            log.append(decision.probability)
        bandit.reward_one(decision.id, won := decision.arm == label)
        return won

    return table.to_dict("records"), turn


def bayesianbandits(table: pd.DataFrame, arms: int, seed: int, logistic: bool) -> Player:
    import bayesianbandits as peer

    def learner() -> Any:
        if not logistic:
            return peer.NormalInverseGammaRegressor()
        # Its default number of Newton steps warns that some updates have not converged.
        return peer.BayesianGLM(approximator=peer.LaplaceApproximator(n_iter=25))

    agent = peer.ContextualAgent(
        [peer.Arm(arm, learner=learner()) for arm in range(arms)],
        peer.ThompsonSampling(),
        random_seed=seed,
    )

    def turn(x: np.ndarray, label: int) -> bool:
        won = agent.pull(x)[0] == label
        agent.update(x, np.array([float(won)]))
        return won

    return design(table)[:, None], turn


def river(table: pd.DataFrame, arms: int, seed: int) -> Player:
    from river.bandit import LinUCBDisjoint

    policy, names = LinUCBDisjoint(seed=seed), list(range(arms))

    def turn(x: dict, label: int) -> bool:
        arm = policy.pull(names, context=x)
        policy.update(arm, x, float(arm == label))
        return arm == label

    return [{j: x for j, x in enumerate(row) if x} for row in design(table).tolist()], turn


PLAYERS: dict[str, Callable[..., Player]] = {
    "cmgf": ours,
    "cmgf-thompson": partial(ours, policy="thompson"),
    "cmgf-thompson-logged": partial(ours, policy="thompson", logged=True),
    "bayesianbandits-logistic": partial(bayesianbandits, logistic=True),
    "bayesianbandits-normal": partial(bayesianbandits, logistic=False),
    "river": river,
}


def play(player: str, name: str, seed: int) -> tuple[int, float]:
    """The regret of one pass over the rows, and its decisions per second."""
    table, labels = shuffled(name, seed)
    contexts, turn = PLAYERS[player](table, max(labels) + 1, seed)
    with threadpool_limits(1):
        start = time.perf_counter()
        wins = sum(map(turn, contexts, labels))
        return len(labels) - wins, len(labels) / (time.perf_counter() - start)


def regret(players: list[str]) -> None:
    print_header("regret", *(column for name in SETS for column in (name, "standard error")))
    for player in players:
        runs = [[play(player, name, seed)[0] for seed in range(SEEDS)] for name in SETS]
        summaries = [(np.mean(each), np.std(each, ddof=1) / SEEDS**0.5) for each in runs]
        print_row(player, *np.ravel(summaries))


def speed(players: list[str]) -> None:
    """The better of two passes, since the first has to load code."""
    print_header("decisions per second, each with its reward", *SETS)
    for player in players:
        print_row(player, *(max(play(player, name, 0)[1] for _ in range(2)) for name in SETS))


if __name__ == "__main__":
    {"regret": regret, "speed": speed}[sys.argv[1]](sys.argv[2:] or list(PLAYERS))
