"""What the package asks of the machine: its memory, and its ports."""

import sys
from types import SimpleNamespace

import numpy as np
import psutil
import pytest

import cmgf
from refimpl import LimitError
from tests.test_docs import ROOT, examples


@pytest.mark.parametrize("platform", [sys.platform, "win32"])
def test_the_estimators_know_the_machines_memory(platform, monkeypatch):
    model = cmgf.OnlineClassifier(covariance="dense")
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=2**30))
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", platform)
        with pytest.raises(LimitError, match=r"limit of 0\.5 GiB"):
            model.partial_fit(np.zeros((1, 4000)), [1])


def listening():
    return {each.laddr for each in psutil.Process().net_connections() if each.status == "LISTEN"}


def test_the_sharding_pages_cluster_listens_on_loopback_alone(tmp_path, monkeypatch):
    before, opened = listening(), set()

    def look(*_):
        opened.update(listening() - before)
        return SimpleNamespace(n_rows_=600)

    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(vars(cmgf), "fit_shards", look)
    exec(examples(ROOT / "docs" / "sharding.md")[0], {})
    assert {address.ip for address in opened} == {"127.0.0.1"}
