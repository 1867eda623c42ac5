"""Sharded fits, on a real cluster of two processes."""

import json
import os
import pickle
import signal
import subprocess
import sys
from pathlib import Path
from ssl import CERT_REQUIRED

import dask
import numpy as np
import pandas as pd
import psutil
import pytest
from distributed import Client
from scipy import sparse

import cmgf
from cmgf import OnlineClassifier, fit_shards
from cmgf.accuracy import divergence
from cmgf.learning import posterior, survey
from cmgf.sharding import clusters, tasks
from refimpl import InputError, LimitError
from refimpl.laplace import find_mode
from refimpl.propagation import propagate
from tests.cmgf import commands
from tests.cmgf.simulated import TASKS, assert_same_posterior, base, estimator, messy


@pytest.fixture(scope="module")
def client():
    with clusters.local_client(2) as client:
        yield client


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def scheduler(client):
    """The option that reaches the cluster, with its certificate in Dask's configuration."""
    keys = client.security
    names = "ca-file", "client.cert", "client.key"
    values = keys.tls_ca_file, keys.tls_client_cert, keys.tls_client_key
    with dask.config.set(
        {f"distributed.comm.tls.{n}": x for n, x in zip(names, values, strict=True)}
    ):
        yield f"--scheduler {client.scheduler.address}"


def written(batches):
    paths = [Path(f"{i}.pickle").absolute() for i in range(len(batches))]
    for path, batch in zip(paths, batches, strict=True):
        pd.to_pickle([batch], path)
    return paths


def split(order, count, **whole):
    parts = np.array_split(order, count)
    return written([{name: x.take(at, axis=0) for name, x in whole.items()} for at in parts])


def uncentred(model):
    """`posterior_` is singular if there are levels or many classes, so it has no divergence."""
    return posterior.uncentred(model._state, posterior.shown_places(model._state.encoder))


def assert_same_fit(sharded, single):
    assert divergence(uncentred(single), uncentred(sharded)) < 1e-5
    assert sharded.log_evidence_ == pytest.approx(single.log_evidence_, abs=1e-3)
    assert sharded.n_rows_ == single.n_rows_
    scales = ([row["scale"] for row in model.summary()] for model in (sharded, single))
    np.testing.assert_allclose(*scales, rtol=1e-9)


@pytest.mark.parametrize("order", ["shuffled", "sorted"])
def test_sixteen_shards_give_the_posterior_of_one_process(client, order, monkeypatch):
    monkeypatch.setattr(survey, "_SAMPLE_ROWS", 500)  # as in a table far larger than its sample
    X, y, _ = messy("binary", 3000)
    rows = np.argsort(y) if order == "sorted" else np.arange(len(y))
    sharded = fit_shards(OnlineClassifier(), split(rows, 16, X=X, y=y), pd.read_pickle, client)
    assert_same_fit(sharded, OnlineClassifier().fit(X, y))


@pytest.mark.parametrize("task", TASKS[1:])
def test_every_family_with_weights_and_sorted_rows(client, task):
    X, y, options = messy(task, 300)
    options["sample_weight"] = np.resize([1, 0, 2, 0.5], len(y))
    paths = split(np.argsort(y), 3, X=X, y=y, **options)
    sharded = fit_shards(estimator(task), paths, pd.read_pickle, client)
    assert_same_fit(sharded, estimator(task).fit(X, y, **options))


@pytest.mark.parametrize("task", ["binary", "normal"])
def test_many_levels_are_grouped_in_shards_too(client, task):
    X, y, _ = messy(task, 600)
    X = X.assign(user=(X.index % 170).astype(str), item=(X.index // 7).astype(str))
    sharded = fit_shards(estimator(task), split(np.argsort(y), 3, X=X, y=y), pd.read_pickle, client)
    assert sharded.covariance_ == "grouped"
    assert_same_fit(sharded, estimator(task).fit(X, y))


def test_columns_are_judged_from_all_the_shards(client):
    X, y, _ = messy("normal", 60)
    # Each user comes once in each shard, and only the last shard shows that a price is no code.
    X = X.assign(key=X.index.map("k{}".format), user_id=X.index % 20, price=["3"] * 59 + ["4.5"])
    with pytest.warns(cmgf.ColumnWarning, match="'key'"):
        paths = split(np.arange(60), 3, X=X, y=y)
        sharded = fit_shards(estimator("normal"), paths, pd.read_pickle, client)
        single = estimator("normal").fit(X, y)
    assert sharded.column_kinds_.items() >= {"user_id": "category", "price": "number"}.items()
    assert sharded.predict(X) == pytest.approx(single.predict(X), abs=1e-4)


def test_a_wild_cell_in_one_shard_moves_no_weight(client):
    X, y = base(600)
    wanted = OnlineClassifier().fit(X[1:], y[1:])
    X[0, 0] = 999_999
    sharded = fit_shards(
        OnlineClassifier(), split(np.arange(600), 3, X=X, y=y), pd.read_pickle, client
    )
    assert sharded.n_wild_rows_ == 1
    assert_same_posterior(sharded, wanted, 0.01)


def test_the_prior_counts_once_when_it_outweighs_each_shard(client):
    X, y = base(8)
    settings = {"prior_variance": 0.5, "fit_intercept": False}
    paths = split(np.arange(8), 10, X=X, y=y)  # the last two are empty
    sharded = fit_shards(OnlineClassifier(**settings), paths, pd.read_pickle, client)
    assert_same_fit(sharded, OnlineClassifier(**settings).fit(X, y))


def test_shards_that_differ_in_levels_gaps_and_column_order_share_one_model(client):
    X, y, _ = messy("normal", 90)
    X.loc[:29, ["age", "city"]] = np.nan
    X["shard"], X["pair"], X["same"] = np.arange(90) // 30, 5.0 * (np.arange(90) < 30), 0.1
    batches = [{"X": X[i : i + 30], "y": y[i : i + 30]} for i in (0, 30, 60)]
    batches[1]["X"] = batches[1]["X"].iloc[:, ::-1]
    sharded = fit_shards(estimator("normal"), written(batches), pd.read_pickle, client)
    single = estimator("normal").fit(X, y)
    assert_same_posterior(sharded, single, 1e-4)
    assert_same_posterior(sharded.partial_fit(X, y), single.partial_fit(X, y), 1e-4)


def test_newtons_start_survives_counts_that_make_it_overshoot(client):
    x = np.linspace(-1, 1, 200)[:, None]
    y = np.random.default_rng(0).poisson(np.exp(9 + x[:, 0]))
    model = estimator("poisson", prior_variance=100.0)
    sharded = fit_shards(model, split(np.arange(200), 2, X=x, y=y), pd.read_pickle, client)
    assert_same_fit(sharded, estimator("poisson", prior_variance=100.0).fit(x, y))


@pytest.mark.parametrize("method", ["fit", "fit_batches", "fit_shards"])
def test_every_fit_is_made_by_the_references_newton_and_ep(client, method):
    X, y = base(200)
    model, paths = OnlineClassifier(), split(np.arange(200), 2, X=X, y=y)
    fits = {
        "fit": lambda: model.fit(X, y),
        "fit_batches": lambda: model.fit_batches(lambda: [{"X": X, "y": y}]),
        "fit_shards": lambda: fit_shards(model, paths, pd.read_pickle, client),
    }
    modes, propagations = [], []

    def note(frame, event, result):
        if event == "return" and frame.f_code is find_mode.__code__:
            modes.append(result)
        elif event == "return" and frame.f_code is propagate.__code__:
            propagations.append(result)

    sys.setprofile(note)
    try:
        fits[method]()
    finally:
        sys.setprofile(None)
    assert len(modes) == 1
    assert sum(each.sweeps for each in propagations) == model.n_iter_
    assert propagations[-1].has_settled


def test_no_row_is_in_anything_that_can_leave_a_worker(client, monkeypatch):
    X, y = base(400)
    results = []

    def recorded(*arguments, **options):
        results.extend(futures := Client.map(client, *arguments, **options))
        return futures

    monkeypatch.setattr(client, "map", recorded)
    paths = split(np.arange(400), 2, X=X, y=y)
    model = fit_shards(OnlineClassifier(prior_variance=1.0), paths, pd.read_pickle, client)
    results = client.gather(results)
    assert any(isinstance(result, tasks.Sample) for result in results)
    sent = pickle.dumps([results, model])
    assert not any(cell.tobytes() in sent for cell in X.ravel())


@pytest.mark.parametrize(
    ("spoil", "error", "words"),
    [
        (lambda X: X.assign(late="soon"), InputError, "1.pickle.*'soon' is not a number"),
        (lambda X: X.drop(columns="flag"), InputError, r"only one of them has \['flag'\]"),
        (lambda X: X.assign(late=np.inf), InputError, "1.pickle: X, row 0, column 'late' is inf"),
        (
            lambda X: X.assign(city=X.city.cat.rename_categories("{}.".format)),
            LimitError,
            "weights.*shards need a dense",
        ),
    ],
)
def test_a_bad_shard_is_named_and_the_model_is_kept(client, spoil, error, words):
    X, y, _ = messy("binary", 2100 if error is LimitError else 50)
    model = OnlineClassifier(covariance="dense").fit(X[:50], y[:50])
    before = model.coef_
    # Each shard's levels fit, but not those of both.
    X = X.assign(city=pd.Categorical(X.index.astype(str)))
    with pytest.raises(error, match=words):
        fit_shards(
            model, written([{"X": X, "y": y}, {"X": spoil(X), "y": y}]), pd.read_pickle, client
        )
    assert np.array_equal(model.coef_, before)


def test_a_shard_that_changes_during_the_fit_is_an_error(client):
    X, y, _ = messy("normal")
    paths = written([{"X": X, "y": y}])
    with pytest.raises(InputError, match=r"0\.pickle: it has changed"):
        change = lambda *_: written([{"X": X.assign(city="new"), "y": y}])  # noqa: E731
        fit_shards(estimator("normal"), paths, pd.read_pickle, client, progress=change)


def test_drift_is_refused_with_the_reason():
    commands.base(20)
    with pytest.raises(InputError, match="follow the rows in their order"):
        fit_shards(OnlineClassifier(drift="auto"), ["a"], pd.read_pickle, None)
    with pytest.raises(InputError, match="follow the rows in their order"):
        commands.run("fit *.csv -t y --drift 0.1 --workers 2")


@pytest.mark.parametrize("covariance", ["diagonal", 3])
def test_compact_beliefs_are_refused_with_the_reason(covariance):
    with pytest.raises(InputError, match="no product of the prior and a factor"):
        fit_shards(OnlineClassifier(covariance=covariance), ["a"], pd.read_pickle, None)


def test_sparse_shards_of_few_columns_are_fitted_dense(client):
    X, y = base(60)
    paths = written([{"X": sparse.csr_array(X[at]), "y": y[at]} for at in (y == 0, y == 1)])
    sharded = fit_shards(OnlineClassifier(), paths, pd.read_pickle, client)
    assert_same_fit(sharded, OnlineClassifier().fit(X, y))


def test_the_command_fits_many_files_as_it_fits_one(scheduler):
    table = commands.base(600, "whole.csv", shops=True)
    table.loc[::50, "y"] = None
    table["shop"] = table.shop.where(table.index < 500, table.shop.str.upper() + "x")
    table.to_csv("whole.csv", index=False)
    Path("parts").mkdir()
    table[:200].to_parquet("parts/a.parquet")
    table[200:400].iloc[:, ::-1].to_csv("parts/b.csv", index=False, sep=";")
    table[:0].to_csv("parts/c.csv", index=False)
    table[400:].to_csv("parts/d.csv.gz", index=False)
    view = commands.fit(f"parts/* -t y -o model.cmgf {scheduler}")
    single = commands.fit("whole.csv -t y")
    np.testing.assert_allclose(commands.means(view), commands.means(single), atol=1e-4)
    assert view["remarks"][0] == "Read 600 rows from 4 files."
    assert "Skipped 12 rows with no target." in view["remarks"]
    assert len(commands.predicted("model.cmgf whole.csv")) == 600
    commands.base(100, "later.csv", shops=True)
    assert commands.fit("later.csv --resume model.cmgf -o model.cmgf")["rows"] == 688


def test_files_without_a_header_are_matched_by_position(scheduler):
    table = commands.base(100, "whole.txt")
    table[:50].to_csv("a.csv", index=False, header=False)
    table[50:].to_csv("b.csv", index=False, header=False)
    views = commands.fit(f"*.csv -t last {scheduler}"), commands.fit("whole.txt -t y")
    np.testing.assert_allclose(*map(commands.means, views), atol=1e-4)


def test_one_file_settles_how_all_write_their_dates_and_a_stray_cell_is_named(scheduler):
    Path("a.csv").write_text("day,y\n01/02/2024,0.5\n02/02/2024,1.5\n")
    with pytest.raises(InputError, match=r"row 2 of .*a\.csv, column 'day': '01/02/2024' can be"):
        commands.run(f"fit *.csv -t y {scheduler}")
    Path("b.csv").write_text("day,y\n13/02/2024,12.4\n14/02/2024,13.6\n")
    pd.concat(map(pd.read_csv, ["a.csv", "b.csv"])).to_csv("both.txt", index=False)
    views = commands.fit(f"*.csv -t y {scheduler}"), commands.fit("both.txt -t y --dates dmy")
    np.testing.assert_allclose(*map(commands.means, views), rtol=1e-4)
    Path("c.csv").write_text("day,y\n15/02/2024,14.5\nsoon,2.5\n")
    with pytest.raises(InputError, match=r"row 3 of .*c\.csv, column 'day': 'soon' is not a date"):
        commands.run(f"fit *.csv -t y {scheduler}")


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("*.csv", "pass --workers N"),
        ("*.tsv --workers 2", "no file matches"),
        ("- --workers 2", "standard input"),
        ("*.csv --workers 2 --covariance diagonal", "shards need a dense or grouped"),
        ("*.csv --workers 2 -o base.csv", "has another use"),
        ("*.csv --workers 2 --checkpoint state", "no --checkpoint or --resume"),
    ],
)
def test_the_command_refuses_before_it_starts_a_cluster(line, words):
    commands.base(20)
    with pytest.raises(ValueError, match=words):
        commands.run(f"fit {line} -t y")


def test_workers_option_in_a_process_of_its_own():
    commands.base(50, "a.csv")
    line = [*commands.PROGRAM, "fit", "*.csv", "-t", "y", "--json", "--workers", "1"]
    done = subprocess.run(line, env=commands.ENVIRONMENT, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    means = commands.means(json.loads(done.stdout))
    np.testing.assert_allclose(means, commands.means(commands.fit("a.csv -t y")), atol=1e-4)


def test_without_the_extra_the_message_names_it(monkeypatch):
    for name in [*sys.modules]:
        if name.startswith(("cmgf.sharding", "cmgf.commands.sharded")):
            monkeypatch.delitem(sys.modules, name)
    monkeypatch.delattr("cmgf.commands.sharded", raising=False)
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(ImportError, match="needs the dask extra"):
        _ = cmgf.fit_shards
    monkeypatch.setattr(sys, "argv", ["cmgf", "fit", "*.csv", "--workers", "2"])
    with pytest.raises(SystemExit, match="need the dask extra"):
        cmgf.cli.main()


def test_the_local_cluster_listens_on_loopback_and_wants_its_certificate(client):
    processes = map(psutil.Process, [os.getpid(), *client.run(os.getpid).values()])
    sockets = [each for process in processes for each in process.net_connections()]
    assert {each.laddr.ip for each in sockets if each.status == "LISTEN"} == {"127.0.0.1"}
    addresses = [client.scheduler.address, *client.nthreads()]
    assert all(address.startswith("tls://") for address in addresses)
    assert client.security.get_listen_args("scheduler")["ssl_context"].verify_mode == CERT_REQUIRED


def test_killing_a_worker_in_the_middle_of_a_pass_changes_nothing(client, monkeypatch):
    monkeypatch.setattr(survey, "_SAMPLE_ROWS", 1500)
    X, y = base(2000)
    paths, fuse = split(np.argsort(y), 16, X=X, y=y), Path("fuse").absolute()

    def read(path):
        if path == paths[9] and fuse.exists():
            fuse.unlink()
            os.kill(os.getpid(), signal.SIGKILL)
        return pd.read_pickle(path)

    def light(number, rows, _):
        if (number, rows) == (3, 0):
            fuse.touch()

    calm = fit_shards(OnlineClassifier(), paths, read, client)
    before = set(client.run(os.getpid).values())
    shaken = fit_shards(OnlineClassifier(), paths, read, client, progress=light)
    assert len(before - set(client.run(os.getpid).values())) == 1
    assert_same_posterior(shaken, calm, 0)
    assert (shaken.log_evidence_, shaken.n_iter_) == (calm.log_evidence_, calm.n_iter_)
