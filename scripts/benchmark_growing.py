"""A stream of sparse dicts with thousands of keys, and a stream with an id column.

pip install ".[bench]"
CMGF_DATA=FOLDER python scripts/benchmark_growing.py
"""

import pickle
import time
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from benchmark_defaults import Peer
from public_data import path
from river import linear_model, optim
from sklearn.metrics import log_loss
from timing import print_header, print_row

from cmgf import OnlineClassifier

Event = dict[str, int]


def documents(count: int, vocabulary: int) -> tuple[list[Event], list[int]]:
    """Bags of up to 20 words that follow Zipf's law, and their labels."""
    random = np.random.default_rng(0)
    chances, effects = 1 / np.arange(1, vocabulary + 1), random.normal(0, 0.5, vocabulary)
    bags = list(map(np.unique, random.choice(vocabulary, (count, 20), p=chances / chances.sum())))
    labels = [int(effects[bag].sum() + random.logistic() > 0) for bag in bags]
    return [{f"w{word}": 1 for word in bag} for bag in bags], labels


def queries() -> tuple[list[Event], list[int]]:
    """The words of the banking77 queries, shuffled, and whether each is about a card."""
    table = pd.read_csv(path("banking77/train.csv")).sample(frac=1, random_state=0)
    events = [dict.fromkeys(words, 1) for words in table.text.str.lower().str.findall(r"\w+")]
    return events, table.category.str.contains("card").astype(int).tolist()


def served(model: Peer, events: Sequence[Event], labels: Sequence[int]) -> tuple[float, float]:
    """The log loss and the microseconds a row, when each event is predicted and then learnt."""
    chances, start = [], time.process_time()
    for event, label in zip(events, labels, strict=True):
        chances.append(model.predict_proba_one(event)[1])
        model.learn_one(event, label)
    microseconds = 1e6 * (time.process_time() - start) / len(events)
    return log_loss(labels, chances), microseconds


def race(name: str, events: Sequence[Event], labels: Sequence[int]) -> None:
    peers: Mapping[str, Peer] = {
        "cmgf": OnlineClassifier(),
        "river, default": linear_model.LogisticRegression(),
        "river, AdaGrad 0.3": linear_model.LogisticRegression(optim.AdaGrad(0.3)),
    }
    keys = len(set().union(*events))
    heading = f"{name}: {len(events):,} events, {keys:,} keys"
    print_header(heading, "log loss", "us a row", "with no new key", "MiB")
    for title, model in peers.items():
        loss, first = served(model, events, labels)
        again = served(model, events, labels)[1]
        print_row(title, loss, first, again, len(pickle.dumps(model)) / 2**20)


def ids() -> None:
    table = pd.read_csv(path("telco/Telco-Customer-Churn.csv"), na_values=" ")
    y = table.pop("Churn")
    print_header("telco, in batches of 20", "log loss", "seconds")
    for title, X in {"with customerID": table, "without": table.drop(columns="customerID")}.items():
        model, start = OnlineClassifier(), time.process_time()
        chances = [
            model.predict_then_fit(X[t : t + 20], y[t : t + 20]) for t in range(0, len(y), 20)
        ]
        loss = log_loss(y, np.concatenate(chances))
        print_row(title, loss, time.process_time() - start)


if __name__ == "__main__":
    race("warm-up", *documents(300, 1000))
    race("banking77", *queries())
    race("simulated", *documents(10_000, 10_000))
    ids()
